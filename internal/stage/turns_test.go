package stage_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
	"github.com/goccl/goccl/internal/testkit/fakegpu"
)

// takingTurns returns a Stager of a shared GPU with a call on a stream, and a buffer there.
func takingTurns(t *testing.T) (*stage.Stager, span.Span) {
	gpu := fakegpu.New()
	t.Cleanup(func() { require.NoError(t, gpu.Close()) })
	s, err := stage.New(gpu, stage.Options{Queue: device.QueueOptions{Holds: true}, PinnedBytes: 32 * stage.OutSlot, NUMA: -1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	addr, err := s.Alloc(2 * stage.OutSlot)
	require.NoError(t, err)
	t.Cleanup(s.Reserve(device.OnStreams).Forget)
	stock(t, s)
	return s, span.Span{Addr: addr, Len: 2 * stage.OutSlot}
}

func settle(t *testing.T, s *stage.Stager) {
	for s.Busy() {
		_, err := s.Poll()
		require.NoError(t, err)
	}
}

func TestATurnCopiesLittleUntilALinkHasWork(t *testing.T) {
	s, buf := takingTurns(t)
	for range 2 { // the slots of one call must not count in the next
		var slots []*stage.Slot
		for s.HasRoom(link.ViaPinned, len(slots), len(slots)) {
			slots = append(slots, s.Send(buf.Sub(0, 1), link.ViaPinned, len(slots)).Slot)
		}
		require.Len(t, slots, 2)
		var in stage.Incoming
		require.True(t, s.Receive(&in, 1))
		require.True(t, s.HasRoom(link.ViaPinned, 2, 2), "a chunk is arriving")
		in.Release()
		for _, slot := range slots {
			s.ReleaseLater(slot)
		}
		settle(t, s)
	}
}

func TestATurnQueuesLittleAheadAndMatchesWhatGoesOut(t *testing.T) {
	const ahead = 16 << 20
	s, buf := takingTurns(t)
	finishChunk := func() {
		var in stage.Incoming
		require.True(t, s.Receive(&in, stage.InSlot))
		in.Finish(&stage.Target{Buf: buf.Sub(0, stage.InSlot)}, stage.InSlot)
		in.Release()
	}
	for range 2 {
		require.Equal(t, ahead, s.InboundRoom())
		for s.InboundRoom() > stage.OutSlot {
			finishChunk()
		}
		require.True(t, s.HasRoom(link.ViaPinned, 0, 0))
		s.ReleaseLater(s.Send(buf.From(stage.OutSlot), link.ViaPinned, 0).Slot)
		require.False(t, s.HasRoom(link.ViaPinned, 1, 1), "the two directions share the room")
		require.Equal(t, stage.OutSlot, s.InboundRoom(), "sends must not starve what has arrived")
		settle(t, s)
	}
}

// Nothing would ever be reported done, and give the room back.
func TestAChunkWithNoWorkTakesNoRoom(t *testing.T) {
	s, buf := takingTurns(t)
	before := s.InboundRoom()
	var in stage.Incoming
	target := stage.Target{Buf: buf.Sub(0, stage.InSlot)}
	require.True(t, s.Receive(&in, stage.InSlot))
	in.Fragment(&target, 0, buf.Sub(stage.OutSlot, stage.InSlot))
	settle(t, s)
	require.Zero(t, in.Finish(&target, stage.InSlot))
	in.Release()
	require.Equal(t, before, s.InboundRoom())
}
