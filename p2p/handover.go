package p2p

import (
	"context"
	"slices"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/span"
)

// While calls are on a stream, the polling goroutine has the engine's lock for most of the time,
// and for as long as it takes to read a socket. So a program that queues calls in a row does
// without it. The engine lends it Holds, and it hands over a batch for each that it uses.
//
// The engine takes those in when it next polls, and in any case before it looks at a later call.

const (
	// lentHolds is how many calls can be queued during one round of progress.
	lentHolds = 16
	// maxNeeds bounds the shapes of collectives whose scratch memory is remembered.
	maxNeeds = 1024
)

// A handover is one channel's. While it is active, it counts as a call and as a batch of
// the plain chain. So progress goes on, and the chain keeps its scratch memory.
type handover struct {
	holds   chan device.Hold
	batches chan *batch

	// These are under streams.order.
	scratch span.Span     // the chain's largest
	needs   map[shape]int // bytes of scratch memory that are enough
	_       cpu.Gap

	// These are under the engine's lock.
	active bool
	lent   int // Holds that have not come back through either channel
}

// A shape is all on which the scratch memory of a collective with even shares depends.
type shape struct {
	sig     call.Signature
	nbytes  int
	inPlace bool
}

func shapeOf(c *engine.Call) shape { return shape{c.Sig, c.Bytes, c.InPlace} }

// remember notes what a batch has needed, and what its chain has now.
func (h *handover) remember(b *batch, scratchBytes int) {
	h.scratch = b.scratch
	for i := range b.calls {
		if h.needs == nil || len(h.needs) == maxNeeds {
			h.needs = make(map[shape]int)
		}
		if q := &b.calls[i]; q.IsCollective() {
			h.needs[shapeOf(&q.Call)] = scratchBytes
		}
	}
}

// provides reports whether the calls are known to need no more memory.
func (h *handover) provides(calls []engine.Queued) bool {
	for i := range calls {
		if c := &calls[i].Call; calls[i].IsCollective() {
			if need, known := h.needs[shapeOf(c)]; !known || need > h.scratch.Len || c.SrcCounts != nil {
				return false
			}
		}
	}
	return true
}

// handOver makes a batch without the engine's lock. It returns nil if it cannot.
func (ch *channel) handOver(ctx context.Context, calls []engine.Queued, lasting bool) *batch {
	h := &ch.streams.handover
	if ctx.Err() != nil || !h.provides(calls) {
		return nil
	}
	select {
	case hold := <-h.holds:
		b := &batch{ch: ch, chain: &ch.streams.plain, kind: kindOf(calls), calls: calls, hold: hold, scratch: h.scratch}
		if lasting {
			b.last(ctx)
		}
		h.batches <- b // which has room for all that is lent
		return b
	default:
		return nil
	}
}

// startHandover needs streams.order as well as the engine's lock. It leaves the lending to the
// next takeIn, which spares the caller.
func (ch *channel) startHandover() {
	e, s := ch.e, &ch.streams
	h := &s.handover
	if h.active {
		return
	}
	if h.holds == nil {
		h.holds, h.batches = make(chan device.Hold, lentHolds), make(chan *batch, lentHolds)
	}
	h.active = true
	s.plain.batches++
	e.calls++
	e.handovers = append(e.handovers, ch)
}

// takeIn starts the batches that have been handed over, on all channels.
func (e *localEngine) takeIn() {
	for i := len(e.handovers) - 1; i >= 0; i = min(i, len(e.handovers)) - 1 { // some may end meanwhile
		e.handovers[i].takeIn()
	}
}

func (ch *channel) takeIn() {
	for h := &ch.streams.handover; len(h.batches) > 0; {
		b := <-h.batches
		h.lent--
		b.enter()
		b.open++ // a failure must not end b halfway
		if ch.err == nil {
			b.begin()
		}
		b.step()
	}
	ch.tendHandover()
}

// tendHandover lends Holds for as long as the chain has calls and Holds are plentiful.
func (ch *channel) tendHandover() {
	switch h := &ch.streams.handover; {
	case !h.active:
	case ch.err != nil || ch.streams.plain.batches == 1 || ch.e.batches.count > device.MaxHolds/2:
		ch.endHandover()
	case h.lent <= lentHolds/2: // several at a time, since each time costs the caller a cache miss
		for ; h.lent < lentHolds; h.lent++ {
			hold := ch.e.gpu.Reserve()
			if hold == 0 {
				return
			}
			h.holds <- hold
		}
	}
}

// endHandover takes the Holds back. If the caller has just got one, a later takeIn tries again.
func (ch *channel) endHandover() {
	e, s := ch.e, &ch.streams
	h := &s.handover
	for ; h.lent > 0; h.lent-- {
		select {
		case hold := <-h.holds:
			e.gpu.Holds().Forget(hold, device.Nowhere)
		default:
			return
		}
	}
	h.active = false
	e.handovers = slices.DeleteFunc(e.handovers, func(other *channel) bool { return other == ch })
	s.leave(&s.plain, &e.scratch)
	e.endCall()
}
