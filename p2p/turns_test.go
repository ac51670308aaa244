package p2p_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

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

// slotBytes is the staging memory for what arrives. Not all of that is given to a shared GPU at once.
const slotBytes = 20 << 20

// A backlog is a message for a GPU whose turn does not come.
type backlog struct {
	receiver, sender side
	gpu              *fakegpu.GPU
	buf              mem.Buffer
	data             []byte
	recv, send       engine.Future
	letRun           func()
}

func startBacklog(t *testing.T, nbytes int, transport func(*engine.Config)) backlog {
	b := backlog{gpu: fakegpu.New(), data: make([]byte, nbytes)}
	t.Cleanup(func() { require.NoError(t, b.gpu.Close()) })
	sides := connect(t, 2, func(cfg *engine.Config) {
		transport(cfg)
		cfg.Stage = func(device.Identity) stage.Options {
			return stage.Options{Queue: device.QueueOptions{Holds: true}, PinnedBytes: 2 * slotBytes, NUMA: -1}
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

	b.recv, b.send = b.receive(t.Context()), send(t.Context(), b.sender, b.data, 0, 0)
	return b
}

// newBacklog returns one that has arrived whole.
func newBacklog(t *testing.T) backlog {
	b := startBacklog(t, slotBytes, func(cfg *engine.Config) { cfg.Sockets = true })
	succeeds(t, b.send)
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

// Its answers to pings may be stuck behind the chunk that gets no slot.
func TestAPeerIsNotSilentWhileItsChunksWait(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport func(*engine.Config)) {
		b := startBacklog(t, slotBytes+4<<20, transport)
		heard := func() (yes bool) {
			b.receiver.engine.Do(func(c engine.Control) { yes = c.Heard(1) })
			return yes
		}
		require.Eventually(t, func() bool { return b.gpu.Counters().Pending > 0 }, patience, time.Millisecond)
		for range 100 { // which outlasts the chunks that do get one
			require.Eventually(t, heard, patience, time.Millisecond)
			time.Sleep(2 * time.Millisecond)
		}
		b.letRun()
		b.requireDelivered(t, b.recv)
	})
}
