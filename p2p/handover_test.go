package p2p_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

// A queuer sends bytes to its own side from a stream, which runs only when it is told to.
type queuer struct {
	side
	gpu     *fakegpu.GPU
	stream  *fakegpu.Stream
	numbers mem.Buffer // 0, 1, 2 and so on
}

func newQueuer(t *testing.T) queuer {
	gpu := fakegpu.New()
	t.Cleanup(func() { require.NoError(t, gpu.Close()) })
	numbers, err := gpu.Alloc(mem.U8, 8)
	require.NoError(t, err)
	require.NoError(t, gpu.Copy(numbers, mem.Of([]byte{0, 1, 2, 3, 4, 5, 6, 7})))
	return queuer{connect(t, 1, nil)[0], gpu, gpu.NewStream(), numbers}
}

func (q queuer) queue(ctx context.Context, number int) (engine.Future, error) {
	return q.queueOn(ctx, q.stream, number)
}

func (q queuer) queueOn(ctx context.Context, stream *fakegpu.Stream, number int) (engine.Future, error) {
	x := engine.Exchange{Kind: call.Send, Send: engine.Message{Buf: span.Opaque(q.numbers.Slice(number, number+1)).View()}}
	return q.Enqueue(ctx, stream.Handle(), []engine.Queued{{Exchange: x}}, true)
}

// queueLocked queues the numbers up to 5. For the last three it holds the engine's lock, and then calls also.
func (q queuer) queueLocked(t *testing.T, also func(engine.ChannelControl)) (futures []engine.Future) {
	queue := func(numbers ...int) error {
		for _, number := range numbers {
			f, err := q.queue(t.Context(), number)
			if err != nil {
				return err
			}
			futures = append(futures, f)
		}
		return nil
	}
	require.NoError(t, queue(0, 1))
	q.Control(func(c engine.ChannelControl) {
		queued := make(chan error, 1)
		go func() { queued <- queue(2, 3, 4) }()
		select {
		case err := <-queued:
			require.NoError(t, err)
		case <-time.After(patience):
			require.FailNow(t, "a call waits for the engine's lock")
		}
		also(c)
	})
	return futures
}

func (q queuer) requireNoHolds(t *testing.T) {
	require.Eventually(t, func() bool { return q.gpu.Counters().Holds == 0 }, patience, time.Millisecond)
}

func TestARowOfCallsIsQueuedWithoutTheLockAndKeepsItsOrder(t *testing.T) {
	q := newQueuer(t)
	futures := q.queueLocked(t, func(engine.ChannelControl) {})
	futures = append(futures, send(t.Context(), q, []byte{5}, 0, 0))
	got := make([]byte, 6)
	for i := range got {
		futures = append(futures, recv(t.Context(), q, got[i:i+1], 0, 0))
	}
	q.stream.Run()
	for _, f := range futures {
		succeeds(t, f)
	}
	require.Equal(t, []byte{0, 1, 2, 3, 4, 5}, got)
	q.requireNoHolds(t)
}

func TestAFailureEndsTheCallsThatWereHandedOver(t *testing.T) {
	q, cause := newQueuer(t), errors.New("on purpose")
	for _, f := range q.queueLocked(t, func(c engine.ChannelControl) { c.Fail(cause) }) {
		fails(t, f, cause)
	}
	_, err := q.queue(t.Context(), 0)
	require.ErrorIs(t, err, cause)
	q.stream.Run()
	q.requireNoHolds(t)
}

func TestCallsThatRaceWithTheirEnginesEndAllEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		q, closeAt := newQueuer(t), random.IntN(60)
		var others errgroup.Group
		var futures []engine.Future
		for i := range 100 {
			if i == closeAt {
				others.Go(func() error {
					q.Close()
					return q.engine.Close()
				})
			}
			if f, err := q.queue(t.Context(), 0); err == nil {
				futures = append(futures, f)
			}
		}
		require.NoError(t, others.Wait())
		for _, f := range futures {
			_, err := wait(t, f)
			require.Error(t, err, "its stream never got there")
		}
		q.stream.Run()
		q.requireNoHolds(t)
	}
}

func TestARowOnTwoStreamsThatFailsAtAnyPointDeliversNothingWrong(t *testing.T) {
	const calls = 100
	cause := errors.New("on purpose")
	for seed := range uint64(24) {
		random, q := rand.New(rand.NewPCG(seed, 1)), newQueuer(t)
		ctx, cancel := context.WithCancel(t.Context())
		fail := func() { q.Control(func(c engine.ChannelControl) { c.Fail(cause) }) }
		mishap := []func(){cancel, fail, func() { q.gpu.Break(cause) }, q.Close}[seed%4]

		streams := []*fakegpu.Stream{q.stream, q.gpu.NewStream()}
		var over atomic.Bool
		var running, failing sync.WaitGroup
		for _, s := range streams {
			running.Go(func() {
				for ; !over.Load(); time.Sleep(20 * time.Microsecond) {
					s.Run()
				}
				s.Run()
			})
		}
		got, failAt := make([]byte, calls), random.IntN(calls)
		var sends, receives []engine.Future
		for i := range calls {
			if i == failAt {
				failing.Go(mishap)
			}
			receives = append(receives, recv(t.Context(), q, got[i:i+1], 0, 0))
			if f, err := q.queueOn(ctx, streams[random.IntN(2)], i%8); err == nil {
				sends = append(sends, f)
			}
		}
		failing.Wait()
		for _, f := range sends {
			_, _ = wait(t, f) // either result is right
		}
		fail() // which ends the receives that no send is coming for
		for i, f := range receives {
			if _, err := wait(t, f); err == nil {
				require.EqualValues(t, i%8, got[i], "seed %d", seed)
			}
		}
		over.Store(true)
		running.Wait()
		q.requireNoHolds(t)
		cancel()
	}
}

func TestARowHasABound(t *testing.T) {
	q := newQueuer(t)
	for range device.MaxHolds - 1 {
		_, err := q.queue(context.Background(), 0)
		require.NoError(t, err)
	}
	_, err := q.queue(t.Context(), 0)
	require.ErrorContains(t, err, "32766 calls of this rank are on streams or in graphs")
	q.Close()
	q.stream.Run()
	q.requireNoHolds(t)
}

// pausing is a context that holds up the call which first asks for its Done. A handover does
// that when the batch is on its way.
type pausing struct {
	context.Context
	pause func()
}

func (p pausing) Done() <-chan struct{} {
	p.pause()
	return nil
}

func TestAFaultOfTheGPUFailsACallThatIsBeingHandedOver(t *testing.T) {
	q, cause := newQueuer(t), errors.New("on purpose")
	var earlier []engine.Future
	for number := range 2 {
		f, err := q.queue(t.Context(), number)
		require.NoError(t, err)
		earlier = append(earlier, f, recv(t.Context(), q, make([]byte, 1), 0, 0))
	}
	f, err := q.queue(pausing{t.Context(), func() {
		q.stream.Run()
		for _, f := range earlier {
			succeeds(t, f)
		}
		q.gpu.Break(cause)
		require.Eventually(t, func() bool { return q.Err() != nil }, patience, time.Millisecond)
	}}, 2)
	if err == nil {
		_, err = wait(t, f)
	}
	require.ErrorIs(t, err, cause)
	q.stream.Run()
}
