package p2p_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
	"github.com/goccl/goccl/mem"
)

// A backlog is a message that has arrived whole for a GPU whose turn does not come.
type backlog struct {
	receiver, sender side
	gpu              *fakegpu.GPU
	buf              mem.Buffer
	data             []byte
	recv             engine.Future
	letRun           func()
}

func newBacklog(t *testing.T) backlog {
	const nbytes = 20 << 20
	b := backlog{gpu: fakegpu.New(), data: make([]byte, nbytes)}
	t.Cleanup(func() { require.NoError(t, b.gpu.Close()) })
	sides := connect(t, 2, func(cfg *engine.Config) {
		cfg.Sockets = true
		cfg.Stage = func(device.Identity) stage.Options {
			return stage.Options{Queue: device.QueueOptions{Holds: true}, PinnedBytes: 2 * nbytes, NUMA: -1}
		}
	})
	b.receiver, b.sender = sides[0], sides[1]
	_, err := rand.NewChaCha8([32]byte{}).Read(b.data)
	require.NoError(t, err)
	b.buf, err = b.gpu.Alloc(mem.U8, nbytes)
	require.NoError(t, err)

	// A call that its stream does not reach leaves all work to the queue's own Holds.
	waiting := queuer{side{b.receiver.engine.Open(2, 0), b.receiver.engine}, b.gpu, b.gpu.NewStream(), b.buf}
	_, err = waiting.queue(t.Context(), 0)
	require.NoError(t, err)
	b.letRun = b.gpu.Block()
	t.Cleanup(func() {
		b.letRun()
		waiting.Close()
		waiting.stream.Run()
	})

	b.recv = b.receive(t.Context())
	succeeds(t, send(t.Context(), b.sender, b.data, 0, 0))
	return b
}

func (b backlog) receive(ctx context.Context) engine.Future {
	return b.receiver.StartExchange(ctx, engine.Exchange{Kind: call.Recv, Recv: engine.Message{Buf: span.Opaque(b.buf).View(), Peer: 1}})
}

func (b backlog) requireDelivered(t *testing.T, recv engine.Future) {
	succeeds(t, recv)
	got := make([]byte, len(b.data))
	require.NoError(t, b.gpu.Copy(mem.Of(got), b.buf))
	require.True(t, bytes.Equal(b.data, got))
}

func TestChunksWaitOnTheHostForASharedGPU(t *testing.T) {
	b := newBacklog(t)
	require.Equal(t, 16<<20/link.MaxChunk, b.gpu.Counters().Pending)
	require.NoError(t, b.sender.engine.Close(), "it is no longer needed")
	b.letRun()
	b.requireDelivered(t, b.recv)
}

func TestAFailureGivesBackTheSlotsOfWaitingChunks(t *testing.T) {
	b, cause := newBacklog(t), errors.New("on purpose")
	b.receiver.Control(func(c engine.ChannelControl) { c.Fail(cause) })
	b.letRun()
	fails(t, b.recv, cause)

	// The same message fits only if all slots are free again.
	b.receiver.Channel, b.sender.Channel = b.receiver.engine.Open(3, 0, 1), b.sender.engine.Open(3, 0, 1)
	letRun := b.gpu.Block()
	defer letRun()
	again := b.receive(t.Context())
	succeeds(t, send(t.Context(), b.sender, b.data, 0, 0))
	letRun()
	b.requireDelivered(t, again)
}

func TestAFaultOfTheGPUFailsAMessageWhoseChunksWait(t *testing.T) {
	b, cause := newBacklog(t), errors.New("on purpose")
	b.gpu.Break(cause)
	fails(t, b.recv, cause)
}
