package unpack

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
)

// The ring is small, so that some Runs find no room and are held back.
func TestRunsOfAWholeGetTheDescriptorsThatAddWouldWrite(t *testing.T) {
	const whole = 1 << 20
	rng := rand.New(rand.NewPCG(1, 0))
	address := func() uintptr { return uintptr(rng.IntN(1<<30)) << (2 + 2*rng.IntN(2)) }
	for trial := range 300 {
		var quick, plain Queue
		for _, q := range []*Queue{&quick, &plain} {
			q.launcher = &launcher{ring: ring{entries: make([]descriptor, 32), warps: 128}}
			q.launcher.added, q.launcher.finished = uint64(trial+trial%7), uint64(trial)
		}
		like := job{Move: device.Move{Whole: whole}}
		if trial%3 > 0 {
			like.Type, like.Op, like.divisor = elem.F32, elem.Avg, 3
		}
		divides := trial%3 == 2
		var runs []device.Run
		var srcs []uintptr
		for range 1 + rng.IntN(20) {
			run, j := device.Run{Dst: address(), Src: address(), With: address(), Len: 4 * (1 + rng.IntN(6000))}, like
			runs, srcs = append(runs, run), append(srcs, run.Src)
			j.Dst, j.Src, j.With, j.Len = run.Dst, run.Src, run.With, run.Len
			if divides {
				j.sources = []uintptr{run.Src}
			}
			plain.add(&j)
		}
		if divides {
			quick.Folds(device.Fold{Srcs: srcs, Type: like.Type, Op: like.Op, Divisor: like.divisor, Whole: whole}, runs)
		} else {
			quick.Moves(like.Move, runs)
		}
		require.NoError(t, quick.err)
		require.Equal(t, plain.launcher.ring, quick.launcher.ring, "trial %d", trial)
		require.Equal(t, plain.held.Len(), quick.held.Len(), "trial %d", trial)
	}
}
