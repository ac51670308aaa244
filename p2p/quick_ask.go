package p2p

import (
	"context"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// A small Read or Write takes the quick path too. If its answer is late, or the data comes
// apart from the answer as it does from a GPU, a run takes over the ask that has been sent.

// quickAsk is what the quick path knows of its ask.
type quickAsk struct {
	ask      *ask // nil unless it waits for an answer
	buf      span.Span
	answered bool
	err      error
}

// takesQuickly reports whether a is for the quick path, and then gives it a slot.
func (pr *pair) takesQuickly(a *ask, buf span.Span) bool {
	return buf.Len > 0 && isInline(buf) && pr.port.peer.link != nil && !pr.ch.e.closing && pr.asks.occupy(pr, a)
}

// carryOutQuickly returns the result of the call, or else the future that carries it on.
func (a *ask) carryOutQuickly(ctx context.Context, pr *pair, x *engine.Exchange, buf *span.View) (*future, error) {
	e, p := pr.ch.e, pr.port.peer
	h, data := a.header(buf.Len, buf.Type), span.Span{}
	if a.kind == frameRead {
		a.transfer = e.transfers.reserve()
		h.ID = a.transfer
	} else {
		h.Flags, data = flagInline, buf.Span
	}
	a.send(p, &h, data)
	e.flush() // first, so that the rest is done while the frame travels

	q := e.beginQuick(pr.ch, x.Kind)
	q.asked, q.from = quickAsk{ask: a, buf: buf.Span}, p
	q.clockUnlessBrief(p, buf.Len)
	q.poll()
	result := q.asked
	q.asked, q.from = quickAsk{}, nil

	var f *future
	if result.answered {
		q.finish(buf.Len)
	} else {
		f = q.handOver(ctx)
		r := pr.ch.newExchange(f, x, exchangeSchedule(x.Kind))
		r.access, a.run = a, r
		r.launch()
	}
	if a.transfer != 0 { // no request has taken it
		e.transfers.release(a.transfer)
		a.transfer = 0
	}
	return f, result.err
}

// answer ends the wait of a quick ask. An error means that the peer has broken the protocol.
func (q *quick) answer(h *link.Header, payload []byte) error {
	switch asked := &q.asked; {
	case outcome(h.Tag) != outcomeDone:
		asked.err = outcome(h.Tag).err(q.ch.pair.name, payload)
	case asked.ask.kind == frameWrite:
	case h.Flags&flagInline == 0:
		return errNoData
	case len(payload) != asked.buf.Len:
		return errWrongData
	default:
		(&stage.Target{Buf: asked.buf}).Store(0, payload)
	}
	q.asked.answered, q.from = true, nil
	return nil
}

// yieldsTo reports whether a chunk is for a quick Read, and then ends its wait.
func (q *quick) yieldsTo(transfer uint64) bool {
	if a := q.asked.ask; a == nil || a.transfer != transfer {
		return false
	}
	q.from = nil
	return true
}
