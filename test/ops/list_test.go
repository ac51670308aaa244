package ops

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/testkit/devicetest"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

// stageList is stage for a list of at most so many parts, which lie in a random order
// and hold whole elements of t. With no parts, it is stage.
func (r *rank) stageList(data []byte, t mem.DType, parts int) mem.Buffer {
	b := r.stage(data)
	if parts > 0 {
		b = must(devicetest.Shuffled(b, parts, t.Size(), rand.New(rand.NewPCG(uint64(len(data)), uint64(parts+r.Rank()<<16)))))
		r.store(b, data)
	}
	return b
}

// recut returns another list of the same elements, as a program that calls Concat twice has.
func recut(b mem.Buffer, parts int) mem.Buffer {
	if parts%2 == 0 {
		return b
	}
	return must(mem.Concat(devicetest.Cut(b, parts, 1, rand.New(rand.NewPCG(0, 0)))...))
}

// partCounts has a flat buffer too, since a peer's list may meet one.
var partCounts = rapid.SampledFrom([]int{0, 2, 3, 8, 41, 300})

// listSetups gives each setting one kind of memory, or all of them in a thorough run.
func listSetups() (setups []setup) {
	for _, s := range []setup{
		{ranks: 1, memory: onHost},
		{ranks: 2, memory: onHost, sizes: engine.Tuning{SingleCopy: true}},
		{ranks: 2, memory: evenOnGPU, sizes: engine.Tuning{Workers: 2}},
		{ranks: 2, memory: evenOnGPU, config: comm.Config{Transport: "tcpx", Unpack: "copy"}, unnamed: true},
		{ranks: 3, memory: onHost, config: comm.Config{Transport: "tcpx", Algorithm: "ring"}, sizes: engine.Tuning{Workers: 2}},
		{ranks: 2, memory: onGPU, config: comm.Config{Reproducible: true}, sizes: engine.Tuning{EagerLimit: -1}},
		{ranks: 4, memory: onGPU, config: comm.Config{Algorithm: "tree"}, sizes: engine.Tuning{Segment: 192}},
	} {
		for _, where := range []memory{onHost, onGPU, evenOnGPU} {
			if where == s.memory || realGPU || thorough {
				variant := s
				variant.memory = where
				setups = append(setups, variant)
			}
		}
	}
	return setups
}

func TestCallsOnLists(t *testing.T) {
	for _, s := range listSetups() {
		t.Run(s.String(), func(t *testing.T) {
			j := s.join(t)
			sizes := rapid.SampledFrom([]int{64, 2 << 10, 8 << 10, 70 << 10, 1100 << 10 / s.ranks})
			if s.sizes.Segment != 0 {
				sizes = rapid.Just(12 * s.sizes.Segment)
			}
			next := 0
			rapid.Check(t, func(t *rapid.T) {
				// In turn, so that no operation is left to chance.
				next++
				f := rapid.SampledFrom(formsOf(kinds[next%len(kinds)])).Draw(t, "form")
				tr := f.trials(s.ranks, sizes.Draw(t, "bytes")).Draw(t, "trial")
				for i := range tr.Ranks {
					tr.Ranks[i].Parts = partCounts.Draw(t, "parts")
				}
				require.NoError(t, second(j.try(tr)))
			})
			rapid.Check(t, func(t *rapid.T) {
				m := listMessage{
					Type:  rapid.SampledFrom([]mem.DType{mem.U8, mem.BF16, mem.F64}).Draw(t, "type"),
					Parts: rapid.SliceOfN(partCounts, s.ranks, s.ranks).Draw(t, "parts"),
					Spare: rapid.IntRange(0, 3).Draw(t, "spare"), Way: rapid.IntRange(0, 2).Draw(t, "way"),
				}
				m.Count = max(sizes.Draw(t, "bytes")/m.Type.Size()-rapid.IntRange(0, 9).Draw(t, "less"), 0)
				j.all(t, m.pass)
			})
			j.requireIdle(t)
		})
	}
}

// A listMessage goes from each rank to the next, into a buffer with Spare elements more.
type listMessage struct {
	Type              mem.DType
	Parts             []int
	Count, Spare, Way int
}

func (m *listMessage) pass(ctx context.Context, r *rank) error {
	to, from, nbytes := (r.Rank()+1)%r.Size(), (r.Rank()+r.Size()-1)%r.Size(), m.Count*m.Type.Size()
	want := noise(r.Rank(), 2*nbytes+m.Spare*m.Type.Size())
	whole := as(r.stageList(want, m.Type, m.Parts[r.Rank()]), m.Type)
	src, dst := whole.Slice(0, m.Count), whole.Slice(m.Count, whole.Len())
	var status comm.Status
	var err error
	switch m.Way {
	case 0:
		status, err = comm.SendRecv(ctx, r.Comm, dst, from, 0, src, to, 0)
	case 1:
		send := comm.StartSend(ctx, r.Comm, src, to, 0)
		status, err = comm.Recv(ctx, r.Comm, dst, from, 0)
		err = errors.Join(err, send.Wait())
	default:
		recv := comm.StartRecv(ctx, r.Comm, dst, comm.AnySource, comm.AnyTag)
		err = errors.Join(comm.Send(ctx, r.Comm, src, to, 0), recv.Wait())
		status = recv.Status()
	}
	if err == nil && status.Count != m.Count {
		err = errors.New("the Status has the wrong count")
	}
	copy(want[nbytes:], noise(from, nbytes))
	return errors.Join(err, differ(r.load(whole), want))
}

// A small call that repeats takes a shorter way, which must notice that its buffer is now a list.
func TestRepeatedSmallCallsOnLists(t *testing.T) {
	eachPath(t, 2, []memory{onHost}, func(t *testing.T, j *job) {
		for _, kind := range kinds {
			tr := formsOf(kind)[0].plain(2, 24)
			for turn := range 8 {
				tr.Seed, tr.Ranks[0].Parts, tr.Ranks[1].Parts = turn, turn/3%2*9, turn/4*8
				require.NoError(t, second(j.try(tr)))
			}
		}
	})
}

func TestBadListsAreRefused(t *testing.T) {
	for _, where := range []memory{onHost, onGPU} {
		t.Run(string(where), func(t *testing.T) {
			j := setup{ranks: 2, memory: where}.join(t)
			owner := j.members[1]
			a, b, good := owner.alloc(4), owner.alloc(4), owner.alloc(8)
			repeats := must(mem.Concat(a, b.Slice(0, 3), a.Slice(3, 4)))
			refused := func(kind call.Kind, args arguments, cause string) {
				t.Helper()
				args.op, args.root, args.counts, args.dstCounts = comm.Sum, 1, []int{4, 4}, []int{4, 4}
				err := j.spoil(t, func(ctx context.Context, r *rank) error { return args.call(ctx, r.Comm, kind) })
				require.ErrorIs(t, err, comm.ErrInvalid, kind)
				require.ErrorContains(t, err, cause, kind)
			}
			for _, kind := range []call.Kind{call.AllReduce, call.Reduce, call.AllToAll, call.AllToAllV} {
				refused(kind, arguments{dst: repeats, src: good}, "overlap")
			}
			for _, kind := range []call.Kind{call.AllGather, call.Gather, call.AllGatherV} {
				refused(kind, arguments{dst: repeats, src: good.Slice(0, 4)}, "overlap")
			}
			for _, kind := range []call.Kind{call.ReduceScatter, call.Scatter, call.ReduceScatterV} {
				refused(kind, arguments{dst: must(mem.Concat(a.Slice(0, 2), a.Slice(1, 3))), src: good}, "overlap")
			}
			refused(call.AllReduce, arguments{dst: repeats, src: repeats}, "overlap")
			// In place means the same elements in the same order, and not just the same start.
			refused(call.AllReduce, arguments{dst: must(mem.Concat(a, b)), src: must(mem.Concat(b, a))}, "overlap")
			refused(call.AllReduce, arguments{dst: must(mem.Concat(a, b)), src: must(mem.Concat(a, good.Slice(0, 4)))}, "overlap")
			refused(call.AllGather, arguments{dst: must(mem.Concat(a, b)), src: a}, "own share")
			err := j.spoil(t, func(ctx context.Context, r *rank) error { return comm.Broadcast(ctx, r.Comm, repeats, 0) })
			require.ErrorIs(t, err, comm.ErrInvalid)

			ctx, c := j.pair(t).ctx, owner.Comm
			for _, err := range []error{
				second(comm.Recv(ctx, c, repeats, 0, 0)),
				comm.StartRecv(ctx, c, repeats, 0, 0).Wait(),
				second(comm.SendRecv(ctx, c, repeats, 0, 0, good, 0, 0)),
				second(comm.SendRecv(ctx, c, must(mem.Concat(good, b)), 0, 0, must(mem.Concat(a, b)), 0, 0)),
			} {
				require.ErrorIs(t, err, comm.ErrInvalid)
				require.ErrorContains(t, err, "overlap")
			}
			if where == onGPU {
				require.NoError(t, owner.gpu.Free(b))
				refused(call.AllReduce, arguments{dst: good, src: must(mem.Concat(a, b))}, "freed")
			}
			require.NoError(t, second(j.try(form{call.AllReduce, mem.F32, comm.Sum}.plain(2, 100))))
		})
	}
}

func TestASourceMayRepeatItself(t *testing.T) {
	eachPath(t, 2, []memory{onHost, onGPU}, func(t *testing.T, j *job) {
		j.all(t, func(ctx context.Context, r *rank) error {
			part, dst := r.put([]byte{1, 2}), r.alloc(4)
			twice := must(mem.Concat(part, part))
			if err := comm.AllReduce(ctx, r.Comm, dst, twice, comm.Sum); err != nil {
				return err
			}
			if err := differ(r.load(dst), []byte{2, 4, 2, 4}); err != nil {
				return err
			}
			// The root of a Broadcast only reads.
			if err := comm.Broadcast(ctx, r.Comm, []mem.Buffer{twice, dst}[r.Rank()], 0); err != nil || r.Rank() == 0 {
				return err
			}
			return differ(r.load(dst), []byte{1, 2, 1, 2})
		})
	})
}

func TestAListWaitsForEveryStream(t *testing.T) {
	eachFakePath(t, 2, func(t *testing.T, j *job) {
		p := j.pair(t)
		for last := range 3 {
			var parts []mem.Buffer
			var streams []*fakegpu.Stream
			for i := range 3 {
				part, stream := p.from.alloc(1), p.from.fake().NewStream()
				stream.Enqueue(func() { p.from.store(part, []byte{byte(i)}) })
				parts, streams = append(parts, p.from.fake().OnStream(part, stream)), append(streams, stream)
			}
			dst := p.to.alloc(3)
			root := comm.StartBroadcast(p.ctx, p.from.Comm, must(mem.Concat(parts...)), 0)
			other := comm.StartBroadcast(p.ctx, p.to.Comm, dst, 0)
			streams[(last+1)%3].Run()
			streams[(last+2)%3].Run()
			require.Never(t, func() bool { return !pending(other) }, 5*time.Millisecond, time.Millisecond)
			streams[last].Run()
			require.NoError(t, comm.WaitAll(root, other))
			require.Equal(t, []byte{0, 1, 2}, p.to.load(dst))
		}
		j.requireIdle(t)
	})
}
