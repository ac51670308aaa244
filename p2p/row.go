package p2p

import (
	"slices"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
)

// A row is a channel's batches that are not captured. They are the turns of one Hold, so they
// arrive, are released and end in the order in which they were queued.
//
// A row is open from its first batch until none is left or being handed over. For that long it counts
// as a call, and as a batch of its chain. So progress goes on, and the chain keeps its scratch memory.
type row struct {
	hold    device.Hold // nil unless it is open
	batches fifo.List[batch]
	chain   chain
}

// openRow returns the row's Hold, or nil if all are taken.
func (ch *channel) openRow() device.Hold {
	e, r := ch.e, &ch.streams.row
	if r.hold != nil {
		return r.hold
	}
	if r.hold = e.gpu.Reserve(device.OnStreams); r.hold != nil {
		r.chain.batches++
		e.calls++
		e.rows = append(e.rows, ch)
	}
	return r.hold
}

// reviewRow releases and ends the first batches, as far as they are over. After a failure, that
// includes those which their streams have not reached.
func (ch *channel) reviewRow() {
	r := &ch.streams.row
	for b := r.batches.First(); b != nil; b = r.batches.First() {
		if b.open > 0 || !b.arrived && ch.err == nil {
			return
		}
		if !b.released {
			b.released = true
			r.hold.Release()
		}
		if !b.isQueued() {
			return
		}
		b.end()
	}
	if r.hold != nil && ch.streams.handover.shutIfEmpty() {
		ch.closeRow()
	}
}

func (ch *channel) closeRow() {
	e, s := ch.e, &ch.streams
	s.row.hold.Forget()
	s.row.hold = nil
	e.rows = slices.DeleteFunc(e.rows, func(other *channel) bool { return other == ch })
	s.leave(&s.row.chain, &e.scratch)
	e.endCall()
}
