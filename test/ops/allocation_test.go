package ops

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/mem"
)

// steadyCall makes one blocking call of a kind between two ranks.
func steadyCall(ctx context.Context, r *rank, kind call.Kind, dst, src mem.Buffer, counts []int) error {
	peer, half := 1-r.Rank(), counts[0]
	switch kind {
	case call.SendRecv:
		return second(comm.SendRecv(ctx, r.Comm, dst, peer, 0, src, peer, 0))
	case call.AllGather, call.AllGatherV, call.Gather:
		src = src.Slice(0, half)
	case call.ReduceScatter, call.ReduceScatterV, call.Scatter:
		dst = dst.Slice(0, half)
	}
	a := arguments{dst: dst, src: src, op: comm.Max, counts: counts, dstCounts: counts}
	return a.call(ctx, r.Comm, kind)
}

func steadyOnSlices(ctx context.Context, r *rank, slice []float32) error {
	if err := comm.AllReduce(ctx, r.Comm, slice, slice, comm.Sum); err != nil {
		return err
	}
	if r.Rank() == 0 {
		return comm.Send(ctx, r.Comm, slice, 1, 0)
	}
	return second(comm.Recv(ctx, r.Comm, slice, 0, 0))
}

// steadyStep makes every call at two sizes, as a training step alternates between them.
func (r *rank) steadyStep() func(context.Context) error {
	var all []func(context.Context) error
	for _, count := range []int{2, 80_000} {
		dst, src, counts := as(r.alloc(4*count), mem.F32), as(r.alloc(4*count), mem.F32), []int{count / 2, count / 2}
		for _, kind := range append(kinds, call.Barrier, call.SendRecv) {
			all = append(all, func(ctx context.Context) error { return steadyCall(ctx, r, kind, dst, src, counts) })
		}
		slice := make([]float32, count)
		all = append(all, func(ctx context.Context) error { return steadyOnSlices(ctx, r, slice) })
	}
	return func(ctx context.Context) error {
		for _, f := range all {
			if err := f(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// allocations returns the allocations that the library has made so far, by stack.
func allocations() map[string]int64 {
	runtime.GC() // which publishes them
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n+1000)
	n, _ = runtime.MemProfile(records, true)
	counts := make(map[string]int64)
	for _, record := range records[:n] {
		var stack strings.Builder
		frames := runtime.CallersFrames(record.Stack())
		for frame, more := frames.Next(); ; frame, more = frames.Next() {
			fmt.Fprintf(&stack, "%s:%d\n", frame.Function, frame.Line)
			if !more {
				break
			}
		}
		// A sudog is the runtime's own record of a goroutine that waits, from a cache that each collection trims.
		if text := stack.String(); dataPath.MatchString(text) && !strings.Contains(text, "runtime.acquireSudog") {
			counts[text] += record.AllocObjects
		}
	}
	return counts
}

var (
	// dataPath matches the stack of a call, of progress or of a worker.
	dataPath = regexp.MustCompile(`ops\.steady(Call|OnSlices)|localEngine\)\.(background|drive)|\(\*Crew\)\.work|\(\*Arena\)\.work`)
	// storage matches memory that is kept for reuse. How much of it is needed depends on how
	// the ranks' timing falls, so it can grow a little at any time.
	storage = regexp.MustCompile(`^(runtime\.\w+:\d+\n)*(runtime\.(growslice|typeAssert|interfaceSwitch)|internal/runtime/maps\.|.*fifo\.\(\*(Pool|Queue)|` +
		`.*\(\*(payloadPool|table|Scratch|pool|Stager)\)\.(clone|grow|Host|pinSlab|Offload)|bytes\.growSlice|(.*\.init\.func\d+:\d+\n)?sync\.\(\*Pool\))`)
)

// Every allocation is recorded with its stack. Apart from storage, there must be none at all.
func TestSteadyCallsDoNotAllocate(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	tcpx := comm.Config{Transport: "tcpx"}
	for _, s := range []setup{
		{memory: onHost}, {memory: onHost, config: tcpx}, {memory: onHost, config: tcpx, sizes: engine.Tuning{Workers: 2}},
		{memory: onHost, sizes: engine.Tuning{Workers: 2}}, {memory: onGPU}, {memory: onGPU, config: tcpx},
	} {
		s.ranks = 2
		t.Run(s.String(), func(t *testing.T) {
			runtime.MemProfileRate = 0
			j := s.join(t)
			var steps [2]func(context.Context) error
			for i, r := range j.members {
				steps[i] = r.steadyStep()
			}
			repeat := func(times int) {
				j.all(t, func(ctx context.Context, r *rank) (err error) {
					ctx.Done() // a context makes its channel when first asked
					for i := 0; i < times && err == nil; i++ {
						err = steps[r.Rank()](ctx)
					}
					return err
				})
			}
			const warmUp, times = 4, 16
			repeat(warmUp)
			before := allocations()
			runtime.MemProfileRate = 1
			repeat(times)
			runtime.MemProfileRate = 0
			for stack, count := range allocations() {
				allowed := int64(0)
				if storage.MatchString(stack) {
					allowed = times - 1 // a leak of it would take some in every step
				}
				assert.LessOrEqual(t, count-before[stack], allowed, "allocations at\n%s", stack)
			}
		})
	}
}
