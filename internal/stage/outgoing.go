package stage

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

// A link's pieces in pinned memory are small until it holds rampPieces. At most
// maxCopying are being copied there and maxPinnedPieces lie there: more would only
// delay the GPU's receives and fall out of the cache.
const rampPieces, maxCopying, maxPinnedPieces = 8, 6, 24

// An Outgoing is the front of a GPU buffer, in the place from which a link takes it.
type Outgoing struct {
	// Data is empty if there is no room yet.
	Data span.Span
	// Slot holds Data once Copied is done. It is nil if Data lies in the buffer itself.
	Slot   *Slot
	Copied device.Ticket
}

// HasRoom reports whether a link should get another piece by path, when it holds so
// many and the GPU is copying so many for all links.
func (s *Stager) HasRoom(path link.GPUPath, held, copying int) bool {
	switch {
	case path != link.ViaPinned:
		return path != link.Undecided
	case held >= maxPinnedPieces:
		return false
	case !s.TakesTurns():
		return copying < maxCopying
	case s.out.lent == copying && s.in.lent == 0:
		return copying < firstPieces
	}
	return s.crossings.bytes < maxAhead && copying < maxPinnedPieces
}

// Spare returns how many more pieces, of all links together, can go by path.
func (s *Stager) Spare(path link.GPUPath) int {
	pool := &s.gpuOut
	if path == link.ViaPinned {
		pool = &s.out
	}
	return len(pool.free) + pool.room
}

// Send cuts a piece off the front of data, for a link that holds so many pieces, and
// starts copying it to where path asks for it. One kernel gathers the runs of a list.
func (s *Stager) Send(data span.Span, path link.GPUPath, held int) Outgoing {
	pool, limit := &s.gpuOut, GPUSlot
	if path == link.ViaPinned {
		pool, limit = &s.out, InSlot
		// Gathering costs a launch for each piece. Small pieces can then be too slow ever to reach rampPieces.
		if held >= rampPieces || held > 0 && isPaged(data) || s.TakesTurns() {
			limit = OutSlot // the link has work, so latency no longer matters
		}
	}
	data = data.Sub(0, min(limit, data.Len))
	if lent := s.lendable(data, path); lent.Len > 0 {
		return Outgoing{Data: lent}
	}
	slot := pool.get()
	if slot == nil {
		return Outgoing{}
	}
	out := Outgoing{Data: span.Span{Addr: slot.Addr, Len: data.Len}, Slot: slot}
	out.Copied = s.Copy(out.Data, data)
	if slot.Host != nil {
		out.Data = span.Of(slot.Host[:data.Len])
		if s.TakesTurns() {
			s.noteCrossing(out.Copied, data.Len)
			s.crossings.outbound += data.Len
		}
	}
	return out
}

// leastLentRun is the mean length from which another GPU is lent the runs of a list one by one,
// each after asking the driver. Within one GPU, gathering beat that at 64 KiB and lost at 3 MiB.
const leastLentRun = 512 << 10

// lendable returns the front of data that the peer at the end of path should read where
// it lies, if any.
func (s *Stager) lendable(data span.Span, path link.GPUPath) span.Span {
	front := data.Front()
	switch {
	case path == link.InPlace:
		return data
	case path != link.PeerAccess || !s.PeersCanRead(front.Addr):
		return span.Span{}
	case front.Len == data.Len:
		return front
	case data.List.MeanRun() < leastLentRun:
		return span.Span{}
	}
	return front.Sub(0, front.Len&^(link.ChunkAlign-1))
}
