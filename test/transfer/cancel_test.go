package transfer

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
	"github.com/goccl/goccl/p2p"
)

// within runs a call under a deadline.
func within(d time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return call(ctx)
}

// cancelMidway calls try with deadlines that close in on the time that it needs, until it
// has been cancelled so many times. try reports whether it was.
func cancelMidway(times int, try func(deadline time.Duration) (cancelled bool)) {
	for deadline := time.Millisecond; times > 0; {
		if try(deadline) {
			deadline, times = deadline*3/2+time.Microsecond, times-1
		} else {
			deadline /= 3
		}
	}
}

func cancelled(t *testing.T, err error) bool {
	if err != nil {
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	return err != nil
}

func TestNothingOfACancelledWriteLandsAfterASmallSend(t *testing.T) {
	everywhere(t, func(t *testing.T, caller, target *side) {
		data, zeros := random(1, large), make([]byte, large)
		src, exposed := caller.buffer(data), target.buffer(zeros)
		to := extent(target.expose(exposed, both), 0, large)
		require.NoError(t, caller.conn.Write(patient(t), to, src)) // makes the data connections
		cancelMidway(5, func(deadline time.Duration) bool {
			err := within(deadline, func(ctx context.Context) error { return caller.conn.Write(ctx, to, src) })
			require.NoError(t, caller.conn.Send(patient(t), mem.Buffer{}, 0))
			target.store(exposed, zeros)
			_, recvErr := target.conn.Recv(patient(t), mem.Buffer{}, 0)
			require.NoError(t, recvErr)
			// What was still on its way would arrive before all of this.
			require.NoError(t, caller.conn.Read(patient(t), src, to))
			require.True(t, caller.holds(src, zeros))
			caller.store(src, data)
			return cancelled(t, err)
		})
	})
}

func TestACancelledCallsBufferIsItsOwnAgain(t *testing.T) {
	everywhere(t, func(t *testing.T, caller, target *side) {
		ones, twos := bytes.Repeat([]byte{1}, large), bytes.Repeat([]byte{2}, large)
		buf, other, exposed := caller.buffer(ones), caller.buffer(ones), target.buffer(ones)
		all := extent(target.expose(exposed, both), 0, large)
		require.NoError(t, caller.conn.Read(patient(t), other, all))
		cancelMidway(3, func(deadline time.Duration) bool {
			readErr := within(deadline, func(ctx context.Context) error { return caller.conn.Read(ctx, buf, all) })
			caller.store(buf, twos)
			require.NoError(t, caller.conn.Read(patient(t), other, all))
			require.True(t, caller.holds(buf, twos), "a Read wrote after it had returned")

			caller.store(buf, ones)
			writeErr := within(deadline, func(ctx context.Context) error { return caller.conn.Write(ctx, all, buf) })
			caller.store(buf, twos)
			require.NoError(t, caller.conn.Read(patient(t), other, all))
			require.True(t, caller.holds(other, ones), "a Write read after it had returned")
			cancelled(t, writeErr)
			return cancelled(t, readErr)
		})
	})
}

func TestNoPeerTouchesARegionOnceItIsClosed(t *testing.T) {
	everywhere(t, func(t *testing.T, caller, target *side) {
		ones, twos := bytes.Repeat([]byte{1}, large), bytes.Repeat([]byte{2}, large)
		src, dst, exposed, ctx := caller.buffer(ones), caller.buffer(ones), target.buffer(ones), patient(t)
		region := target.expose(exposed, both)
		all, began := extent(region, 0, large), make(chan struct{}, 2)
		repeat := func(call func() error) <-chan error {
			return start(func() (err error) {
				err = call()
				began <- struct{}{}
				for err == nil {
					err = call()
				}
				return err
			})
		}
		results := []<-chan error{
			repeat(func() error { return caller.conn.Read(ctx, dst, all) }),
			repeat(func() error { return caller.conn.Write(ctx, all, src) }),
		}
		await(t, began)
		await(t, began)
		require.NoError(t, region.Close())
		target.store(exposed, twos)
		for _, result := range results {
			err := await(t, result)
			require.True(t, errors.Is(err, p2p.ErrAborted) || errors.Is(err, p2p.ErrInvalid), "%v", err)
		}
		stillWorks(t, caller.conn, target.conn)
		assert.True(t, target.holds(exposed, twos), "it was written")
		assert.True(t, caller.holds(dst, ones), "it was read")
		assert.NoError(t, region.Close())
	})
}

func TestACallThatHasMetNoneIsCancelledWithoutATrace(t *testing.T) {
	onEachLink(t, func(t *testing.T, a, b *side) {
		buf := mem.Of(make([]byte, large))
		require.True(t, cancelled(t, within(time.Millisecond, func(ctx context.Context) error { return a.conn.Send(ctx, buf, 7) })))
		stillWorks(t, a.conn, b.conn)
		require.True(t, cancelled(t, within(time.Millisecond, func(ctx context.Context) error {
			_, err := b.conn.Recv(ctx, buf, p2p.AnyTag)
			return err
		})))
		require.True(t, cancelled(t, within(0, func(ctx context.Context) error { return a.conn.Send(ctx, buf.Slice(0, 2), 7) })))

		require.NoError(t, a.conn.Send(patient(t), mem.Of([]byte{9}), 7))
		status, err := b.conn.Recv(patient(t), buf, 7)
		require.NoError(t, err)
		assert.Equal(t, p2p.Status{Tag: 7, Count: 1}, status)
	})
}

func TestCancellingFailsTheCallThatItHadMet(t *testing.T) {
	onEachLink(t, func(t *testing.T, a, b *side) {
		src, dst := mem.Of(make([]byte, 4*large)), mem.Of(make([]byte, 4*large))
		send := func(ctx context.Context) error { return a.conn.Send(ctx, src, 0) }
		recv := func(ctx context.Context) error {
			_, err := b.conn.Recv(ctx, dst, 0)
			return err
		}
		for _, calls := range [][2]func(context.Context) error{{send, recv}, {recv, send}} {
			for deadline, aborted := time.Millisecond, false; !aborted; {
				ctx, stop := context.WithCancel(patient(t))
				other := start(func() error { return calls[1](ctx) })
				if cancelled(t, within(deadline, calls[0])) {
					deadline = deadline*3/2 + time.Microsecond
				} else {
					deadline /= 3
				}
				stillWorks(t, a.conn, b.conn) // so the other call has heard
				stop()
				err := await(t, other)
				aborted = errors.Is(err, p2p.ErrAborted)
				require.True(t, aborted || err == nil || errors.Is(err, context.Canceled), "%v", err)
				stillWorks(t, a.conn, b.conn)
			}
		}
	})
}

func TestCancellationsUnderLoadHarmNoOtherCall(t *testing.T) {
	const workers, share, rounds = 4, 256 << 10, 8
	everywhere(t, func(t *testing.T, caller, target *side) {
		region, ctx := target.expose(target.buffer(make([]byte, workers*share)), both), patient(t)
		var group errgroup.Group
		for worker := range workers {
			junk, src, dst := caller.buffer(random(99, share)), caller.buffer(make([]byte, share)), caller.buffer(make([]byte, share))
			group.Go(func() error {
				rng := rand.New(rand.NewPCG(3, uint64(worker)))
				for round := range rounds {
					n := 1 + rng.IntN(share)>>rng.IntN(6)
					mine, data := extent(region, worker*share, n), random(worker*rounds+round, n)
					soon := time.Duration(rng.IntN(300)) * time.Microsecond
					for _, err := range []error{
						within(soon, func(ctx context.Context) error { return caller.conn.Read(ctx, dst.Slice(0, n), mine) }),
						within(soon, func(ctx context.Context) error { return caller.conn.Write(ctx, mine, junk.Slice(0, n)) }),
					} {
						if err != nil && !errors.Is(err, context.DeadlineExceeded) {
							return err
						}
					}
					caller.store(src.Slice(0, n), data)
					if err := errors.Join(caller.conn.Write(ctx, mine, src.Slice(0, n)), caller.conn.Read(ctx, dst.Slice(0, n), mine)); err != nil {
						return err
					}
					assert.True(t, caller.holds(dst.Slice(0, n), data))
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
	})
}

func TestCallsWaitForStreamsAndCanBeCancelledThere(t *testing.T) {
	gpu := fakegpu.New()
	t.Cleanup(func() { require.NoError(t, gpu.Close()) })
	caller, target := setup{link: tcpx}.pair(t)
	target.gpu = gpu
	exposed, stream, got := target.buffer([]byte{1}), gpu.NewStream(), []byte{0}
	stream.Enqueue(func() { target.store(exposed, []byte{2}) })
	pending := gpu.OnStream(exposed, stream)
	from := extent(target.expose(pending, both), 0, 1)
	back := extent(caller.expose(mem.Of(got), both), 0, 1)

	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return caller.conn.Read(ctx, mem.Of(got), from) },
		func(ctx context.Context) error { return caller.conn.Write(ctx, from, mem.Of(got)) },
		func(ctx context.Context) error { return target.conn.Write(ctx, back, pending) },
		func(ctx context.Context) error { return target.conn.Send(ctx, pending, 0) },
	} {
		require.True(t, cancelled(t, within(5*time.Millisecond, call)))
		stillWorks(t, caller.conn, target.conn)
	}
	result := start(func() error { return caller.conn.Read(patient(t), mem.Of(got), from) })
	stream.Run()
	require.NoError(t, await(t, result))
	assert.Equal(t, []byte{2}, got)
}

func TestABrokenGPUFailsOnlyTheCallsThatUseIt(t *testing.T) {
	gpu := fakegpu.New()
	caller, target := setup{link: shm}.pair(t)
	target.gpu = gpu
	from := extent(target.expose(target.buffer(make([]byte, large)), both), 0, large)
	gpu.Break(errors.New("it fell off the bus"))
	for range 2 {
		err := caller.conn.Read(patient(t), mem.Of(make([]byte, large)), from)
		require.ErrorIs(t, err, p2p.ErrAborted)
		require.ErrorContains(t, err, "fell off the bus")
	}
	stillWorks(t, caller.conn, target.conn)
}
