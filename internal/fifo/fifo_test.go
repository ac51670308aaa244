package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQueueBehavesLikeASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		var q Queue[int]
		var model []int
		for v := 1; v < 300; v++ {
			switch action := rng.IntN(5); {
			case action < 2 || len(model) == 0:
				q.Push(v)
				model = append(model, v)
			case action == 2:
				q.PushFront(v)
				model = slices.Insert(model, 0, v)
			case action == 3:
				require.Equal(t, model[0], q.Pop())
				model = model[1:]
			default:
				i := rng.IntN(len(model))
				require.Equal(t, model[i], q.Remove(i))
				model = slices.Delete(model, i, i+1)
			}
			require.Equal(t, len(model), q.Len())
		}
		for i, want := range model {
			require.Equal(t, want, *q.At(i))
		}
		kept := slices.DeleteFunc(q.items, func(v int) bool { return v == 0 })
		require.Len(t, kept, len(model), "what has left must not stay reachable")
	}
}

func TestPoolReturnsTheNewestAndIsBounded(t *testing.T) {
	var p Pool[int]
	a, b := p.Get(), p.Get()
	require.NotSame(t, a, b)
	p.Put(a)
	p.Put(b)
	require.Same(t, b, p.Get())
	require.Same(t, a, p.Get())
	for range poolLimit + 1 {
		p.Put(new(int))
	}
	require.Len(t, p.free, poolLimit)
}

func TestSteadyUseDoesNotAllocate(t *testing.T) {
	var q Queue[*int]
	var p Pool[int]
	require.Zero(t, testing.AllocsPerRun(10, func() {
		for range 100 {
			q.Push(p.Get())
		}
		for q.Len() > 0 {
			p.Put(q.Pop())
		}
	}))
}
