package p2p

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

// A Read or Write is an ask at the caller's end, and a service at the other. The ask takes
// a slot, whose number its frames bear. The peer ends every ask with one answer, after
// which it touches no memory for it, and only that frees the slot.
//
//	Read   the list, with a grant  ->  the data; the answer
//	Write  the list  ->  proceed, which is a grant  ->  the data  ->  the answer
//
// Small data from host memory goes inline: with the list of a Write, or in the answer to a
// Read. So only a large Write takes more than one round trip.
const (
	maxAsks   = 256
	maxInline = 32 << 10
)

// An access is the part of a run that makes it a Read or Write, at either end.
type access interface {
	// post starts a step of the run.
	post(r *request)
	// retire is told the run's result, once nothing uses its memory.
	retire(err error)
}

// An ask implements access. A Read is one receive. A Write is a send, and a receive of
// nothing that waits for the answer.
type ask struct {
	kind     link.FrameKind // frameRead or frameWrite
	list     extentList
	overlaps overlapFinder

	run  *run
	slot *askSlot // nil before its turn and after its answer
	// transfer is the name that the quick path has sent, until a request takes it.
	transfer uint64
}

// An askTable holds the asks of a pair that the peer has not answered.
type askTable struct {
	slots   []*askSlot // by number
	free    []*askSlot
	extents int // in all their lists
	fences  int
}

type askSlot struct {
	number  uint32
	sent    bool
	ask     *ask // nil once its call has returned
	extents int
	fence   bool // its Write was cancelled
}

// occupy gives a a slot, if the limits allow.
func (t *askTable) occupy(pr *pair, a *ask) bool {
	if t.extents+a.list.length > maxExtents || len(t.free) == 0 && len(t.slots) == maxAsks {
		return false
	}
	if len(t.free) == 0 {
		t.free = append(t.free, &askSlot{number: uint32(len(t.slots))})
		t.slots = append(t.slots, t.free[0])
	}
	last := len(t.free) - 1
	a.slot, t.free = t.free[last], t.free[:last]
	a.slot.ask, a.slot.extents = a, a.list.length
	t.extents += a.list.length
	pr.port.peer.need() // for the answer, even if the call has returned
	return true
}

// vacate frees a slot, and lets go the calls that waited for that.
func (pr *pair) vacate(slot *askSlot) {
	t := &pr.asks
	if slot.ask != nil {
		slot.ask.slot = nil
	}
	if slot.fence {
		t.fences--
		if t.fences == 0 {
			pr.lift()
		}
	}
	t.extents -= slot.extents
	*slot = askSlot{number: slot.number}
	t.free = append(t.free, slot)
	pr.port.peer.pending--
	pr.resume()
}

// carryOut does a Read into buf, or a Write from it.
func (a *ask) carryOut(ctx context.Context, pr *pair, buf *span.View) error {
	x := engine.Exchange{Kind: call.Recv}
	if a.kind == frameRead {
		x.Recv.Buf = *buf
	} else {
		x.Kind, x.Send.Buf = call.SendRecv, *buf
	}
	_, err := pr.call(ctx, &x, a)
	return err
}

func (a *ask) post(r *request) {
	pt := r.run.ch.pair.port
	r.send, r.size = r.run.schedule.Steps[r.step].Action == engine.Send, r.Buf.Len
	switch {
	case !r.beginAt(pt):
	case pt.left != nil:
		r.strand()
	case a.kind == frameRead && a.slot.sent: // by the quick path
		pt.ch.e.transfers.assign(a.transfer, r)
		r.matched, a.transfer = true, 0
	case a.kind == frameRead:
		h := a.header(r.size, r.sig.Type)
		r.matched, h.Flags = r.size > 0, r.wishes() // an empty Read still waits for its answer
		pt.ch.e.transfers.add(r)
		h.ID = r.transfer
		a.send(pt.peer, &h, span.Span{})
	case !r.send: // waits for the answer
	case a.slot.sent:
		r.finish()
	case isInline(r.Buf):
		h := a.header(r.size, r.sig.Type)
		h.Flags = flagInline
		a.send(pt.peer, &h, r.Buf)
		r.finish()
	default:
		h := a.header(r.size, r.sig.Type)
		a.send(pt.peer, &h, span.Span{})
	}
}

func isInline(data span.Span) bool { return data.Len == 0 || data.Len <= maxInline && !data.OnGPU() }

func (a *ask) header(nbytes int, t elem.Type) link.Header {
	return link.Header{Kind: a.kind, Seq: a.slot.number, Size: uint64(nbytes), Sig: call.Signature{Type: t}}
}

// send sends the list, a part in each frame. Inline data follows the last part.
func (a *ask) send(p *peer, h *link.Header, data span.Span) {
	a.slot.sent = true
	for i := range a.list.starts {
		frame, payload := *h, a.list.part(i)
		frame.Tag = uint32(len(payload))
		if i < len(a.list.starts)-1 {
			frame.Flags |= flagMore
		} else if data.Len > 0 {
			payload = p.e.gather(payload, data)
		}
		p.send(&frame, payload, false)
	}
}

// retire cancels an ask that has failed before its answer. A Write then fences the pair.
func (a *ask) retire(err error) {
	pr, slot := a.run.ch.pair, a.slot
	a.run, a.slot = nil, nil
	if slot == nil {
		return
	}
	slot.ask = nil
	switch {
	case !slot.sent:
		pr.vacate(slot)
	case err != nil && pr.ch.err == nil && pr.port.left == nil:
		pr.port.peer.send(&link.Header{Kind: frameCancel, Seq: slot.number}, nil, false)
		if a.kind == frameWrite {
			slot.fence = true
			pr.asks.fences++
		}
	}
}

var (
	errNotOffered = errors.New("it granted what was not offered")
	errNoData     = errors.New("it confirmed a Read without sending the data")
	errWrongData  = errors.New("it answered a Read with the wrong amount of data")
)

func (t *askTable) find(h *link.Header) (*askSlot, error) {
	if h.Seq >= uint32(len(t.slots)) || !t.slots[h.Seq].sent {
		return nil, errors.New("it answered what was not asked")
	}
	return t.slots[h.Seq], nil
}

// onProceed starts the data of a Write.
func (pr *pair) onProceed(h *link.Header) error {
	slot, err := pr.asks.find(h)
	if err != nil || slot.ask == nil {
		return err
	}
	if slot.ask.run == nil { // it is on the quick path, and so small
		return errNotOffered
	}
	switch r := &slot.ask.run.requests[0]; {
	case !r.send || r.matched || h.Size != uint64(r.size):
		return errNotOffered
	case r.isLive():
		r.onGrant(h)
	}
	return nil
}

func (pr *pair) onAnswer(h *link.Header, payload []byte) error {
	slot, err := pr.asks.find(h)
	if err != nil {
		return err
	}
	switch q := &pr.ch.e.quick; slot.ask {
	case nil:
	case q.asked.ask:
		err = q.answer(h, payload)
	default:
		err = slot.ask.answered(h, payload)
	}
	if err == nil {
		pr.vacate(slot)
	}
	return err
}

func (a *ask) answered(h *link.Header, payload []byte) error {
	run := a.run
	data, last := &run.requests[0], &run.requests[len(run.requests)-1]
	switch {
	case outcome(h.Tag) != outcomeDone:
		run.abandon(outcome(h.Tag).err(run.ch.pair.name, payload))
	case !last.isLive():
	case a.kind == frameWrite:
		if data.isLive() && data.cut < data.size {
			return errors.New("it confirmed a Write before it had the data")
		}
		last.finish()
	case h.Flags&flagInline == 0:
		if !data.arrivedWhole() {
			return errNoData
		}
	case len(payload) != data.size || data.claimed > 0:
		return errWrongData
	default:
		data.dropMatch()
		data.accept(h, payload)
	}
	return nil
}

// An outcome is what an answer says of its ask. Unless that is done, the payload has the reason.
type outcome uint32

const (
	outcomeDone outcome = iota
	outcomeInvalid
	outcomeWrongType
	outcomeAborted
)

// maxReason bounds the text of an answer.
const maxReason = 256

func (o outcome) err(peer string, payload []byte) error {
	reason := strings.ToValidUTF8(string(payload[:min(len(payload), maxReason)]), "?")
	switch o {
	case outcomeInvalid:
		return fault.Invalidf("%s refused: %s", peer, reason)
	case outcomeWrongType:
		return fault.Invalidf("%w: %s refused: %s", endsDisagree{}, peer, reason)
	}
	return fmt.Errorf("%w: %s stopped: %s", fault.ErrAborted, peer, reason)
}
