package stage

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

// An Incoming is a chunk on its way to its Target through a slot of pinned memory.
//
// The host writes its bytes into the slot. Fragments that a NIC has put in GPU memory
// go straight to a Target on the GPU, but for the ragged ends of those that are
// reduced: such an end is half an element, and meets the other half in the slot.
type Incoming struct {
	stager *Stager
	slot   *Slot
	size   int
	staged []extent // the parts of the slot, before cursor, that hold data
	cursor int      // the end of what has gone straight to the Target
	// Gathered is the last work that fills the slot. Finish must wait for it.
	Gathered device.Ticket
}

type extent struct{ from, to int }

// Receive readies in for a chunk of nbytes. It reports false if no slot is free yet.
func (s *Stager) Receive(in *Incoming, nbytes int) bool {
	*in = Incoming{stager: s, slot: s.in.get(), size: nbytes, staged: in.staged[:0]}
	return in.Active()
}

// Active reports whether in holds a slot.
func (in *Incoming) Active() bool { return in.slot != nil }

// Host returns the memory into which the host writes the chunk.
func (in *Incoming) Host() span.Span { return span.Of(in.slot.Host[:in.size]) }

// Fragment takes the chunk's next bytes, from offset, out of GPU memory. t is the
// chunk's own Target. It returns the work that writes t, if any.
func (in *Incoming) Fragment(t *Target, offset int, src span.Span) device.Ticket {
	const align = link.ChunkAlign
	end := offset + src.Len
	direct := extent{end, end}
	switch {
	case !t.Buf.OnGPU():
	case !t.Reduces():
		direct.from = offset
	default:
		direct.from = min(end, (offset+align-1)&^(align-1))
		if end < in.size {
			direct.to = max(direct.from, end&^(align-1))
		}
	}
	for _, part := range [...]extent{{offset, direct.from}, {direct.to, end}} {
		if part.to > part.from {
			slot := Target{Buf: span.Span{Addr: in.slot.Addr, Len: in.size}}
			in.Gathered = in.stager.unpack(&slot, part.from, src.Sub(part.from-offset, part.to-part.from), device.Move{FromNIC: true})
		}
	}
	if direct.to == direct.from {
		return 0
	}
	in.stageUpTo(direct.from)
	in.cursor = direct.to
	return in.stager.unpack(t, direct.from, src.Sub(direct.from-offset, direct.to-direct.from), device.Move{FromNIC: true})
}

func (in *Incoming) stageUpTo(end int) {
	if end > in.cursor {
		in.staged = append(in.staged, extent{in.cursor, end})
	}
}

// Finish empties the slot's part of the chunk's first nbytes into t. It returns the
// work that writes t, if any.
func (in *Incoming) Finish(t *Target, nbytes int) (ticket device.Ticket) {
	if !t.Buf.OnGPU() {
		t.Store(0, in.slot.Host[:nbytes])
		return 0
	}
	s, like := in.stager, device.Move{}
	if s.TakesTurns() {
		like.Whole = OutSlot // so that it is cut like the copies out, whose warps it waits for
	}
	in.stageUpTo(nbytes)
	for _, part := range in.staged {
		if to := min(part.to, nbytes); to > part.from {
			ticket = s.unpack(t, part.from, span.Span{Addr: in.slot.Addr + uintptr(part.from), Len: to - part.from}, like)
		}
	}
	if s.TakesTurns() {
		s.noteCrossing(ticket, nbytes)
	}
	return ticket
}

// Release gives the slot back, if in holds one, once the GPU is done with it.
func (in *Incoming) Release() {
	if in.Active() {
		in.stager.ReleaseLater(in.slot)
		in.slot, in.Gathered = nil, 0
	}
}
