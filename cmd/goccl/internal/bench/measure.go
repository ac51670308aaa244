package bench

import (
	"context"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/goccl/goccl/comm"
)

// A trial repeats one operation on one rank's buffers. All ranks run its
// methods together, and get the same answers.
type trial struct {
	c       *comm.Comm
	opts    Options
	op      operation
	slots   []*slot // one for each operation of a group
	started []*comm.Request
}

// timing is the outcome of a trial.
type timing struct {
	iters  int
	rounds []float64 // seconds per operation
	wrong  int64     // over all ranks
}

func (t *trial) run(ctx context.Context) (result timing, err error) {
	if err := t.reset(ctx); err != nil {
		return result, err
	}
	runtime.GC() // so that allocating the buffers does not start a collection during the rounds
	if err := t.repeat(ctx, t.opts.Warmup); err != nil {
		return result, err
	}
	if result.iters, err = t.chooseIters(ctx); err != nil {
		return result, err
	}
	operations := float64(result.iters * len(t.slots))
	if t.op.roundTrip {
		operations *= 2
	}
	for range t.opts.Rounds {
		seconds, err := t.round(ctx, result.iters, t.opts.Average)
		if err != nil {
			return result, err
		}
		result.rounds = append(result.rounds, seconds/operations)
	}
	result.wrong, err = t.check(ctx)
	return result, err
}

// repeat is the timed loop.
func (t *trial) repeat(ctx context.Context, iters int) error {
	if len(t.slots) > 1 {
		return t.repeatGroups(ctx, iters)
	}
	call, c, a := t.op.call, t.c, &t.slots[0].args
	for range iters {
		if err := call(ctx, c, a); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) repeatGroups(ctx context.Context, iters int) error {
	for range iters {
		t.started = t.started[:0]
		for _, s := range t.slots {
			if request := t.op.start(ctx, t.c, &s.args); request != nil {
				t.started = append(t.started, request)
			}
		}
		if err := comm.WaitAll(t.started...); err != nil {
			return err
		}
	}
	return nil
}

// round returns the seconds that iters iterations take, after a barrier.
func (t *trial) round(ctx context.Context, iters int, average Average) (float64, error) {
	if err := comm.Barrier(ctx, t.c); err != nil {
		return 0, err
	}
	took, err := t.timed(ctx, iters)
	if err != nil {
		return 0, err
	}
	mine := []float64{took.Seconds()}
	if t.idle() {
		mine[0] = math.NaN()
	}
	all := make([]float64, t.c.Size())
	err = comm.AllGather(ctx, t.c, all, mine)
	return average.of(slices.DeleteFunc(all, math.IsNaN)), err
}

// idle reports whether this rank makes no calls, so that its time would flatter the average.
func (t *trial) idle() bool {
	a := &t.slots[0].args
	if t.op.oneSided {
		return a.transfer.conn == nil
	}
	return t.op.paired && a.from == nobody && a.to == nobody
}

// timed returns how long iters iterations take, apart from the computing before each.
func (t *trial) timed(ctx context.Context, iters int) (took time.Duration, err error) {
	if t.opts.Compute == 0 {
		start := time.Now()
		err = t.repeat(ctx, iters)
		return time.Since(start), err
	}
	for range iters {
		compute(ctx, t.opts.Compute)
		start := time.Now()
		if err := t.repeat(ctx, 1); err != nil {
			return 0, err
		}
		took += time.Since(start)
	}
	return took, nil
}

// compute keeps the processor busy, as a program's own work does between its calls.
func compute(ctx context.Context, d time.Duration) {
	start := time.Now()
	for time.Since(start) < d {
		if ctx.Err() != nil {
			return
		}
	}
}

// chooseIters returns the iterations in a round. To fill a given time, it tries
// ever longer rounds.
func (t *trial) chooseIters(ctx context.Context) (int, error) {
	budget := t.opts.RoundTime.Seconds()
	if budget == 0 {
		return t.opts.Iters, nil
	}
	// A round's own barrier and gathering may have to connect ranks. The delay would pass
	// for a slow call, and leave rounds so short that they time little but the barrier.
	if _, err := t.round(ctx, 0, Slowest); err != nil {
		return 0, err
	}
	for iters := 1; ; iters *= 4 {
		seconds, err := t.round(ctx, iters, Slowest)
		if err != nil {
			return 0, err
		}
		seconds += float64(iters) * t.opts.Compute.Seconds()
		if seconds >= budget/4 {
			return max(1, int(float64(iters)*budget/seconds)), nil
		}
	}
}

func (t *trial) reset(ctx context.Context) error {
	for _, s := range t.slots {
		if err := s.reset(); err != nil {
			return err
		}
	}
	return t.meetIfOneSided(ctx)
}

func (t *trial) check(ctx context.Context) (total int64, err error) {
	for range t.opts.Checks {
		if err := t.reset(ctx); err != nil {
			return 0, err
		}
		if err := t.repeat(ctx, 1); err != nil {
			return 0, err
		}
		if err := t.meetIfOneSided(ctx); err != nil {
			return 0, err
		}
		wrong, err := countWrong(ctx, t.c, t.slots)
		if err != nil {
			return 0, err
		}
		total += wrong
	}
	return total, nil
}

// countWrong counts the wrong elements in the slots of all ranks.
func countWrong(ctx context.Context, c *comm.Comm, slots []*slot) (int64, error) {
	total := []int64{0}
	for _, s := range slots {
		wrong, err := s.wrong()
		if err != nil {
			return 0, err
		}
		total[0] += wrong
	}
	err := comm.AllReduce(ctx, c, total, total, comm.Sum)
	return total[0], err
}

func (a Average) of(times []float64) float64 {
	switch a {
	case FirstRank:
		return times[0]
	case Fastest:
		return slices.Min(times)
	case Slowest:
		return slices.Max(times)
	default:
		return sum(times) / float64(len(times))
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
