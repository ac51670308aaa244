package p2p

import (
	"context"
	"time"
	"unsafe"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/reduce"
)

const (
	// quickPolls bounds how long the quick path waits for a message, since it keeps the lock.
	quickPolls = 256
	// Reading the clock twice would add a fifth to a small call in shared memory. So
	// one that moves at most briefBytes at a time, and polls at most briefPolls times
	// for them, is timed once in briefSample, and otherwise counts as long as that one.
	briefBytes, briefPolls, briefSample = 4 << 10, 64, 16
)

// quick is the state of the call on the quick path. A send or recv that reports false
// has changed nothing.
type quick struct {
	ch     *channel
	kind   call.Kind
	header link.Header // of the message to send, or of the one expected
	timed  bool
	began  time.Duration // zero until the clock is read

	scripts scripts

	from      *peer // set while a message or an answer is expected
	buf, with []byte
	met       bool
	asked     quickAsk
}

func (e *localEngine) beginQuick(ch *channel, kind call.Kind) *quick {
	e.visits++
	q := &e.quick
	q.ch, q.kind, q.began = ch, kind, 0
	q.timed = e.cfg.Observe != nil || uint64(e.stats.calls[kind].Calls)%briefSample == 0
	q.header.Kind, q.header.Channel = frameEager, ch.id
	return q
}

// send sends a message. With more, another send follows at once.
func (q *quick) send(to, tag int, data []byte, more bool) bool {
	h, p := &q.header, q.ch.members[to].peer
	if p.link == nil || q.ch.err != nil || !p.flow.spend(isTagged(h), len(data)) {
		return false
	}
	h.Tag, h.Size = uint32(tag), uint64(len(data))
	p.link.Send(h, data)
	if more && p.nearby {
		p.flushLater() // each flush would wait for its own cache line
	} else {
		p.link.Flush()
		if len(p.e.dirty) > 0 {
			p.e.flush()
		}
	}
	p.sent += int64(len(data))
	if p.link.Busy() {
		p.heat()
	}
	q.clockUnlessBrief(p, len(data))
	return true
}

// recv receives a message that fills buf, reducing it with with unless that is empty.
func (q *quick) recv(from, tag int, buf, with []byte) bool {
	p := q.ch.members[from].peer
	q.header.Tag, q.from, q.buf, q.with, q.met = uint32(tag), p, buf, with, false
	q.clockUnlessBrief(p, len(buf))
	if isTagged(&q.header) || !q.takeEarly() {
		q.poll()
	}
	q.from, q.buf, q.with = nil, nil, nil
	return q.met
}

func (q *quick) clockUnlessBrief(p *peer, nbytes int) {
	if q.timed || !p.nearby || nbytes > briefBytes {
		q.clock()
	}
}

// clock notes when the call began. Inlined, it would keep clockUnlessBrief from that.
//
//go:noinline
func (q *quick) clock() {
	if q.began == 0 {
		q.began = q.ch.e.now()
	}
}

// takeEarly reports whether the message had arrived, whether or not it was fit to take.
func (q *quick) takeEarly() bool {
	table := &q.ch.table
	en := table.first(key{int32(q.from.id), q.header.Seq, q.header.Tag, roleRecv})
	if en == nil {
		return false
	}
	if a := en.arrival; q.take(&a.header, a.payload) {
		table.remove(en)
		a.discard()
	}
	return true
}

func (q *quick) poll() {
	ch, e, p := q.ch, q.ch.e, q.from
	for i := 0; i < quickPolls && p.link != nil && ch.err == nil && !e.sweepDue.Load(); i++ {
		moved := p.poll(false)
		switch {
		case q.from == nil || ch.leavers > 0:
			return
		case moved:
			e.flush()
		case !q.pause(i, p.reach.InStep && len(q.buf) <= briefBytes):
			return
		}
	}
}

// pause follows a poll in vain, after so many before it, and reports whether to poll again.
// With inStep, what it waits for is likely to come soon even if cores are short.
func (q *quick) pause(polls int, inStep bool) bool {
	e := q.ch.e
	switch {
	case polls >= quickPolls || polls == 0 && cpu.SharesProcessor():
		return false
	case e.mu.IsWanted():
		return false // or the calls of several goroutines would take their round trips in turn
	case e.cfg.Seat.Crowded && (!inStep || polls >= 2*briefPolls):
		q.clock()
		if q.holdsUpOthers() || polls%4 == 3 && e.now()-q.began > callerPatience {
			return false // each yield can cost a whole time slice
		}
		cpu.Yield()
	case polls >= briefPolls:
		q.clock()
		cpu.Pause()
	case q.kind == call.Recv:
		cpu.Pause() // a lone message is not on its way yet, and polls would hold up its writer
	}
	return true
}

// holdsUpOthers reports whether a link that the quick path does not poll has work, such as
// the messages of earlier calls that found its ring full.
func (q *quick) holdsUpOthers() bool {
	hot := q.ch.e.hot
	return len(hot) > 1 || len(hot) == 1 && hot[0] != q.from
}

// meets takes a message from the expected peer if it is the expected one. One with
// its name that does not fit ends the wait, so that no later one overtakes it.
func (q *quick) meets(h *link.Header, payload []byte) bool {
	want, p := &q.header, q.from
	if q.asked.ask != nil || h.Channel != want.Channel || h.Tag != want.Tag || h.Flags != want.Flags || h.Seq != want.Seq && !isTagged(h) {
		return false
	}
	q.from = nil
	if q.take(h, payload) {
		p.consume(h)
	}
	return q.met
}

func (q *quick) take(h *link.Header, payload []byte) bool {
	switch sig := &q.header.Sig; {
	case h.Kind != frameEager || h.Sig != *sig || len(payload) != len(q.buf):
		return false
	case len(q.with) > 0:
		reduce.For(sig.Type, sig.Op)(unsafe.Pointer(&q.buf[0]), unsafe.Pointer(&q.with[0]), unsafe.Pointer(&payload[0]), len(payload))
	default:
		reduce.Copy(q.buf, payload)
	}
	q.met = true
	return true
}

// finish counts a call of nbytes that has succeeded.
func (q *quick) finish(nbytes int) {
	e := q.ch.e
	if !q.timed && q.began == 0 {
		e.stats.add(q.kind, nbytes, e.stats.brief[q.kind], 0)
		return
	}
	took := e.record(q.ch, q.kind, nbytes, q.began, e.stats.idle, nil)
	if q.timed && nbytes <= briefBytes {
		e.stats.brief[q.kind] = min(took, time.Microsecond)
	}
}

// handOver returns the future of a call that leaves the quick path.
func (q *quick) handOver(ctx context.Context) *future {
	q.ch.e.flush()
	f := q.ch.newFuture(ctx, q.kind, false)
	f.began = q.began
	return f
}
