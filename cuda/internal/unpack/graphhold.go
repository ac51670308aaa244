package unpack

import (
	"slices"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
)

// A GraphHold is a device.Hold in one of the program's graphs. There may be thousands, so they
// announce their turns in one ring.
type GraphHold struct {
	hold
	captured  bool
	forgotten bool
}

// newGraphHold returns nil if all numbers are taken.
func (h *holder) newGraphHold() *GraphHold {
	k, ok := h.take()
	if !ok {
		return nil
	}
	h.announcers[k.number] = &GraphHold{hold: k}
	return h.announcers[k.number]
}

// Launch puts g into the graph that captures s.
func (g *GraphHold) Launch(t *driver.Thread, s driver.Stream) error {
	capture, err := t.Capture(s)
	if err != nil {
		return err
	}
	g.captured = true // even after an error, the flag may yet be set
	if err := t.FlagEnd(capture.Graph, unsafe.Pointer(&g.order.dropped)); err != nil {
		return err
	}
	return g.holder.launch(t, g.argument(), residentBlocks, s)
}

// Release implements device.Hold.
func (g *GraphHold) Release() {
	g.release = uint64(g.turn)
	g.letGo()
}

// Dropped implements device.Hold.
func (g *GraphHold) Dropped() bool { return g.order.dropped.Load() != 0 }

// Forget implements device.Hold.
func (g *GraphHold) Forget() {
	h := g.holder
	h.forget(g)
	g.forgotten = true
	if !g.captured {
		h.recycle(g)
		return
	}
	g.release = pass | silent | uint64(g.turn)
	g.letGo()
	h.retired = append(h.retired, g)
}

// collectAnnouncements takes in the arrivals of the GraphHolds, and of the keeper's hold.
func (h *holder) collectAnnouncements() {
	for {
		arrival := h.arrivals[h.seen%arrivalEntries].Load()
		if uint16(arrival) != uint16(h.seen/arrivalEntries+1) {
			return
		}
		h.seen++
		// One that lay behind a gap in the ring may be of a hold whose number has been recycled.
		g, turn := h.announcers[uint16(arrival>>16)], uint32(arrival>>32)
		if g == nil || g.forgotten || !after(turn, g.turn) {
			continue
		}
		g.arrive(turn)
		if g != h.keeper.spare {
			h.news.Push(g)
		}
	}
}

// reclaim frees the numbers of forgotten holds whose graphs are gone.
func (h *holder) reclaim() {
	h.collectAnnouncements() // or the numbers could have two each in the ring
	h.retired = slices.DeleteFunc(h.retired, func(g *GraphHold) bool {
		gone := g.Dropped()
		if gone {
			h.recycle(g)
		}
		return gone
	})
}

func (h *holder) recycle(g *GraphHold) {
	h.announcers[g.number] = nil
	h.free = append(h.free, g.number)
}
