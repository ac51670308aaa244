package bench

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/p2p"
)

func testOptions(operation string, sizes ...int) Options {
	return Options{
		Operation: operation, Sizes: sizes, Types: []elem.Type{elem.F32}, Ops: []elem.Op{elem.Sum},
		Iters: 1, Rounds: 1, Group: 1, Cycles: 1, Checks: 1,
	}
}

type testJob []Rank

func join(t *testing.T, size int) testJob {
	cfgs := make([]comm.Config, size)
	for rank := range cfgs {
		cfgs[rank] = comm.Config{Rank: rank, LocalRank: rank, Size: size, Secret: []byte("test")}
	}
	comms, err := comm.JoinLocal(t.Context(), cfgs)
	require.NoError(t, err)
	var job testJob
	for _, c := range comms {
		t.Cleanup(func() { c.Close() })
		job = append(job, Rank{Comm: c, Out: io.Discard})
	}
	return job
}

// run returns rank 0's report and output.
func (j testJob) run(t *testing.T, opts Options) (Report, string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	var group errgroup.Group
	reports := make([]Report, len(j))
	for i, rank := range j {
		rank.Out = &out
		group.Go(func() (err error) {
			reports[i], err = Run(ctx, rank, opts)
			return err
		})
	}
	err := group.Wait()
	return reports[0], out.String(), err
}

func TestEveryOperation(t *testing.T) {
	onHost, onGPU := join(t, 3), join(t, 2)
	for i := range onGPU {
		onGPU[i].GPU = fakegpu.New()
	}
	for name, op := range operations {
		opts := testOptions(name, 0, 20, 40_000)
		opts.Root, opts.Offset = allRoots, 1
		if op.start != nil {
			opts.Group = 2
		}
		_, out, err := onHost.run(t, opts)
		require.NoError(t, err, out)
		_, out, err = onGPU.run(t, testOptions(name, 0, 1000))
		require.NoError(t, err, out)
	}
}

func TestTransfersAreScatteredAndCheckedBesideSend(t *testing.T) {
	job := join(t, 2)
	for _, name := range []string{"read", "write"} {
		opts := testOptions(name, 40_004)
		opts.Block = 1000
		report, out, err := job.run(t, opts)
		require.NoError(t, err, out)
		assert.Equal(t, 41, report.Results[0].Blocks)
		assert.Positive(t, report.Results[0].SendGBps)
		assert.Contains(t, out, "in 41 scattered blocks")

		sound, swapping := operations[name], operations[name]
		swapping.call = func(ctx context.Context, c *comm.Comm, a *args) error {
			if remote := a.transfer.remote; len(remote) > 0 {
				slices.SortFunc(remote, func(x, y p2p.Extent) int { return x.Offset - y.Offset })
			}
			return sound.call(ctx, c, a)
		}
		operations[name] = swapping
		_, _, err = job.run(t, opts)
		operations[name] = sound
		assert.ErrorIs(t, err, ErrWrong, "with one end in order")
	}
}

func TestRanksThatMakeNoCallsAreNotTimed(t *testing.T) {
	const delay = 2 * time.Millisecond
	job := join(t, 3)
	for _, name := range []string{"read", "write", "send", "pingpong"} {
		sound, slow := operations[name], operations[name]
		slow.call = func(ctx context.Context, c *comm.Comm, a *args) error {
			if a.transfer != nil && a.transfer.conn != nil || a.transfer == nil && c.Rank() < 2 {
				time.Sleep(2 * delay) // a ping-pong's time is halved
			}
			return sound.call(ctx, c, a)
		}
		operations[name] = slow
		t.Cleanup(func() { operations[name] = sound })
		for _, average := range []Average{FirstRank, Mean, Fastest} {
			opts := testOptions(name, 8)
			opts.Average = average
			report, out, err := job.run(t, opts)
			require.NoError(t, err, out)
			assert.GreaterOrEqual(t, report.Results[0].TimeUs, float64(delay.Microseconds()), out)
		}
	}
}

func TestTypesSkipTheOpsThatTheyLack(t *testing.T) {
	opts := testOptions("all_reduce", 2000)
	opts.Types, opts.Ops = []elem.Type{elem.I8, elem.BF16}, elem.Ops()
	report, out, err := join(t, 3).run(t, opts)
	require.NoError(t, err, out)
	assert.Len(t, report.Results, 2*(8+5))
}

func TestFaultyOperationsFail(t *testing.T) {
	job, sound := join(t, 2), operations["all_reduce"]
	t.Cleanup(func() { operations["all_reduce"] = sound })
	for name, fault := range map[string]struct {
		spoil func(args) args
		wrong int64 // of 100 elements on each rank
	}{
		"misses the last element": {func(a args) args { a.dst, a.src = a.dst.Slice(0, 99), a.src.Slice(0, 99); return a }, 2},
		"is off by one":           {func(a args) args { a.dst, a.src = a.dst.Slice(1, 100), a.src.Slice(0, 99); return a }, 200},
		"uses another op":         {func(a args) args { a.op = comm.Max; return a }, 200},
		"overwrites its input":    {func(a args) args { a.dst = a.src; return a }, 400},
	} {
		faulty := sound
		faulty.call = func(ctx context.Context, c *comm.Comm, a *args) error {
			spoiled := fault.spoil(*a)
			return sound.call(ctx, c, &spoiled)
		}
		operations["all_reduce"] = faulty
		opts := testOptions("all_reduce", 400)
		opts.OutOfPlaceOnly = true
		report, out, err := job.run(t, opts)
		require.ErrorIs(t, err, ErrWrong, name)
		assert.Equal(t, fault.wrong, report.Results[0].Wrong, name)
		assert.Contains(t, out, "FAILED", name)
	}
}

func TestRoundsAndBandwidth(t *testing.T) {
	opts := testOptions("all_gather", 1000)
	opts.Rounds, opts.RoundTime = 3, time.Millisecond
	report, _, err := join(t, 3).run(t, opts)
	require.NoError(t, err)
	result := report.Results[0]
	assert.Equal(t, []int{996, 83}, []int{result.Bytes, result.Count})
	assert.Len(t, result.RoundsUs, 3)
	assert.InEpsilon(t, median(result.RoundsUs), result.TimeUs, 1e-9)
	assert.InEpsilon(t, 996/result.TimeUs/1e3*2/3, result.BusGBps, 1e-9)
}

func TestNoRoundThatSetsTheIterationsWaitsForAConnection(t *testing.T) {
	var ranks errgroup.Group
	for _, rank := range join(t, 6) {
		ranks.Go(func() error {
			var peers []int // at each call
			countPeers := func(_ context.Context, c *comm.Comm, _ *args) error {
				peers = append(peers, len(c.Stats().Peers))
				return nil
			}
			tr := trial{c: rank.Comm, opts: Options{RoundTime: time.Nanosecond}, op: operation{call: countPeers}, slots: []*slot{{}}}
			if _, err := tr.chooseIters(t.Context()); err != nil {
				return err
			}
			assert.Equal(t, len(rank.Comm.Stats().Peers), peers[0])
			return nil
		})
	}
	require.NoError(t, ranks.Wait())
}

func TestOptionsThatDoNotFitTheRanks(t *testing.T) {
	job, rooted := join(t, 1), testOptions("reduce", 8)
	rooted.Root = 1
	_, _, err := job.run(t, rooted)
	require.ErrorContains(t, err, "the root is 1")
	_, _, err = job.run(t, testOptions("mesh", 8))
	require.ErrorContains(t, err, "at least 2 ranks")
}

func TestMeshCoversEveryLink(t *testing.T) {
	report, out, err := join(t, 3).run(t, testOptions("mesh", 100_000))
	require.NoError(t, err, out)
	require.Len(t, report.Meshes[0].Links, 6)
	for _, link := range report.Meshes[0].Links {
		assert.Positive(t, link.Alone.GBps)
		assert.Positive(t, link.Together.GBps)
		assert.NotEmpty(t, link.Transport)
	}
}

func TestComputingIsDoneButNotCounted(t *testing.T) {
	opts := testOptions("all_reduce", 8)
	opts.Compute, opts.Iters, opts.OutOfPlaceOnly = 20*time.Millisecond, 3, true
	job := join(t, 2)
	start := time.Now()
	report, _, err := job.run(t, opts)
	whole := time.Since(start)
	require.NoError(t, err)
	counted := time.Duration(report.Results[0].TimeUs * 3 * float64(time.Microsecond))
	assert.Positive(t, counted)
	assert.GreaterOrEqual(t, whole-counted, 3*opts.Compute)
}
