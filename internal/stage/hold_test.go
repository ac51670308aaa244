package stage_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
)

type queueCounter struct {
	device.Context
	made atomic.Int32
}

func (c *queueCounter) NewQueue(opts device.QueueOptions) (device.Queue, error) {
	c.made.Add(1)
	return c.Context.NewQueue(opts)
}

func stock(t *testing.T, s *stage.Stager) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, _ = s.Poll() // Stock reports a failure too
		ready, err := s.Stock()
		return ready && err == nil
	}, time.Minute, time.Millisecond)
}

func TestAPathIsProvedWithoutNewStreamsOnceStocked(t *testing.T) {
	gpu := fakegpu.New()
	defer gpu.Close()
	s, err := stage.New(gpu, stage.Options{
		Queue: device.QueueOptions{Holds: true}, PinnedBytes: 2 * stage.OutSlot, OutboxBytes: stage.GPUSlot, NUMA: -1,
	})
	require.NoError(t, err)
	defer s.Close()
	queues := &queueCounter{Context: s.Context}
	s.Context = queues
	stock(t, s)

	before := queues.made.Load()
	seed, err := s.ShowPattern()
	require.NoError(t, err)
	outbox, err := s.Outbox()
	require.NoError(t, err)
	require.NoError(t, s.CheckPattern(outbox.Addr+uintptr(outbox.Len), seed))
	require.Equal(t, before, queues.made.Load())
}

// Unmapping waits for every kernel, and so for a Hold that the queue has launched itself.
func TestCloseReleasesAHoldThatAnOffloadWaitsFor(t *testing.T) {
	gpu := fakegpu.New()
	defer gpu.Close()
	s, err := stage.New(gpu, stage.Options{Queue: device.QueueOptions{Holds: true}, NUMA: -1})
	require.NoError(t, err)
	addr, err := s.Alloc(2)
	require.NoError(t, err)
	hold := s.Reserve(device.OnStreams)
	s.Copy(span.Span{Addr: addr, Len: 1}, span.Span{Addr: addr + 1, Len: 1})
	for s.Busy() {
		_, err := s.Poll()
		require.NoError(t, err)
	}
	hold.Forget()
	require.Equal(t, 1, gpu.Counters().Holds)

	s.Offload(func() {
		assert.Eventually(t, func() bool { return gpu.Counters().Holds == 0 }, time.Minute, time.Millisecond)
	}, nil)
	require.NoError(t, s.Close())
}
