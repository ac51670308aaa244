package p2p

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/span"
)

// While calls are on a stream, the polling goroutine has the engine's lock for most of the time,
// and for as long as it takes to read a socket. So a program that adds to a row does without it,
// and hands its batches over.
//
// The engine takes those in as it polls, and in any case before it looks at a later call.

const (
	// maxHanded is how many calls can be queued before the engine takes them in.
	maxHanded = 64
	// maxNeeds bounds the shapes of collectives whose scratch memory is remembered.
	maxNeeds = 1024
	// takeInPeriod is how often batches are taken in behind one that is still pending. Taking each
	// at once would pull its cache lines away from the caller, who has yet to finish with them.
	takeInPeriod = 50 * time.Microsecond
)

// A handover is one channel's. While it is open, so is the row.
type handover struct {
	_ cpu.Gap
	// latest is the top of a stack, whose bottom is nothingHanded. It is nil while the handover is shut.
	latest atomic.Pointer[handing]
	_      cpu.Gap

	// These are under streams.order.
	hold    device.Hold   // the row's
	scratch span.Span     // the row's largest
	needs   map[shape]int // bytes of scratch memory that are enough
	_       cpu.Gap
}

// A handing is a batch's place in the stack.
type handing struct {
	batch   *batch
	earlier *handing
	count   int // with the earlier ones
}

var nothingHanded = new(handing)

// A shape is all on which the scratch memory of a collective with even shares depends.
type shape struct {
	sig     call.Signature
	nbytes  int
	inPlace bool
}

func shapeOf(c *engine.Call) shape { return shape{c.Sig, c.Bytes, c.InPlace} }

// open notes what a batch has needed, and what its row has now. It needs streams.order as well as
// the engine's lock.
func (h *handover) open(b *batch, scratchBytes int) {
	h.latest.CompareAndSwap(nil, nothingHanded)
	h.hold, h.scratch = b.hold, b.scratch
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

// give hands b over, without the engine's lock, and reports whether it could.
func (h *handover) give(b *batch) bool {
	if !h.provides(b.calls) {
		return false
	}
	b.hold, b.scratch = h.hold, h.scratch
	// The stack is mostly empty, and looking first would cost another cache miss.
	for top := nothingHanded; top != nil && top.count < maxHanded; top = h.latest.Load() {
		if b.handed = (handing{b, top, top.count + 1}); h.latest.CompareAndSwap(top, &b.handed) {
			return true
		}
	}
	b.hold, b.scratch = nil, span.Span{}
	return false
}

// take empties the stack and returns its top, or nil. It may also shut the handover.
func (h *handover) take(shut bool) *handing {
	switch top := h.latest.Load(); {
	case shut && top != nil:
		return h.latest.Swap(nil)
	case top == nil || top == nothingHanded:
		return nil
	}
	return h.latest.Swap(nothingHanded)
}

// shutIfEmpty reports whether the handover is now shut.
func (h *handover) shutIfEmpty() bool {
	return h.latest.CompareAndSwap(nothingHanded, nil) || h.latest.Load() == nil
}

// nearLimit reports whether each call has to be counted before it is accepted.
func (e *localEngine) nearLimit() bool { return e.batches > maxBatches/2 }

// takeIn starts the batches that have been handed over, on all channels.
func (e *localEngine) takeIn() {
	for i := len(e.rows) - 1; i >= 0; i = min(i, len(e.rows)) - 1 { // some may end meanwhile
		e.rows[i].takeIn()
	}
}

// takeInDue is takeIn for the rows that have nothing else to do, and now and then for all.
func (e *localEngine) takeInDue() {
	now, idle := e.now(), func(ch *channel) bool { return ch.streams.row.batches.Len() == 0 }
	if now >= e.nextTakeIn || slices.ContainsFunc(e.rows, idle) {
		e.nextTakeIn = now + takeInPeriod
		e.takeIn()
	}
}

func (ch *channel) takeIn() {
	top := ch.streams.handover.take(ch.err != nil || ch.e.nearLimit())
	if top == nil {
		return
	}
	var room [maxHanded]*batch
	batches := room[:0]
	for ; top != nothingHanded; top = top.earlier {
		batches = append(batches, top.batch)
	}
	slices.Reverse(batches)
	for _, b := range batches {
		b.enter()
		b.open++ // a failure must not end b halfway
	}
	for _, b := range batches {
		if ch.err == nil {
			b.begin()
		}
		b.step()
	}
}
