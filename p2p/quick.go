package p2p

import (
	"runtime"
	"unsafe"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/spin"
)

// The quick path moves a small host message without a Request, whose bookkeeping
// takes as long as a message takes to cross shared memory. It handles only the
// plain case. For anything else it changes nothing, and the caller posts a Request.

// quickPolls bounds how long the quick path waits, since it keeps the lock.
const quickPolls = 256

// Reading the clock twice would add a fifth to a small call in shared memory. So one
// that moves at most briefBytes at a time, and polls at most briefPolls times for
// them, is timed once in briefSample, and otherwise counts as long as that one.
const briefBytes, briefPolls, briefSample = 4 << 10, 64, 16

func (f *Future) startUnlessBrief(p *peer, nbytes int) {
	if e := p.e; !p.nearby || nbytes > briefBytes || e.cfg.Observe != nil || e.stats[f.kind].Calls%briefSample == 0 {
		f.start()
	} else {
		f.brief = true
	}
}

// An Envelope names a message for the quick path.
type Envelope struct {
	Peer, Tag int
	Seq       uint32
	Sig       call.Signature
	User      bool
}

func (en *Envelope) flags() frameFlags {
	if en.User {
		return flagUser
	}
	return 0
}

// Envelope returns the one that TrySend and TryRecv use, to be filled in where it is.
func (f *Future) Envelope() *Envelope { return &f.group.e.expected.Envelope }

// An expectation is the message that the quick path is polling for.
type expectation struct {
	from *peer // nil once the expectation is over
	met  bool
	Envelope
	group     uint64
	buf, with span.Span
}

// Quick reports whether messages of up to nbytes may try the quick path. It may
// wait, so the call must be a blocking one that keeps no other waiting.
func (f *Future) Quick(nbytes int) bool {
	g := f.group
	return nbytes <= g.e.cfg.EagerLimit && g.e.calls == 1 && !f.detached && len(g.left) == 0
}

// TrySend sends data, or reports false. The lock must be held.
func (f *Future) TrySend(data span.Span) bool {
	g, to := f.group, f.Envelope()
	e, p := g.e, g.members[to.Peer].peer
	credit, cost := &p.credit[class(to.User)], data.Len+eagerOverhead
	if p.link == nil || *credit < cost || g.err != nil {
		return false
	}
	*credit -= cost
	h := &e.header
	h.kind, h.flags, h.group, h.seq, h.tag = frameEager, to.flags(), g.id, to.Seq, uint32(to.Tag)
	h.sig.Set(&to.Sig)
	h.size, h.id = uint64(data.Len), 0
	p.link.Send(h, data.Bytes())
	p.link.Flush()
	if p.link.Busy() {
		p.heat()
	}
	f.startUnlessBrief(p, data.Len)
	return true
}

// TryRecv receives a message that fills buf, reducing it with with unless that is
// empty, or reports false. The lock must be held.
func (f *Future) TryRecv(buf, with span.Span) bool {
	g, from := f.group, f.Envelope()
	e, p := g.e, g.members[from.Peer].peer
	x := &e.expected
	x.from, x.met, x.group, x.buf, x.with = p, false, g.id, buf, with
	f.startUnlessBrief(p, buf.Len)
	if g.table.n == 0 || from.User || !x.takeEarly(g) {
		x.poll(f)
	}
	x.from, x.buf.Host, x.with.Host = nil, nil, nil
	return x.met
}

// takeEarly reports whether the message had arrived, whether or not it was fit to take.
func (x *expectation) takeEarly(g *Group) bool {
	en := g.table.take(key{int32(x.from.rank), x.Seq, uint32(x.Tag), roleRecv})
	if en == nil {
		return false
	}
	if a := en.arrival; x.take(&a.header, a.payload) {
		a.discard()
	} else {
		g.table.add(en.key, en)
	}
	return true
}

func (x *expectation) poll(f *Future) {
	g, e, p := f.group, f.group.e, x.from
	for i := 0; i < quickPolls && p.link != nil && g.err == nil && !e.sweepDue.Load(); i++ {
		moved := p.poll(false)
		switch {
		case x.from == nil || len(g.left) > 0:
			return
		case moved:
			e.flush()
		case i == 0 && sharesProcessor():
			return
		case e.cfg.Crowded:
			f.start()
			sock.Yield()
		case i >= briefPolls:
			f.start()
			spin.Pause()
		}
	}
}

// sharesProcessor reports whether other ranks of this process may need the caller's processor.
func sharesProcessor() bool {
	n := int(engines.Load())
	return n > 1 && n > runtime.GOMAXPROCS(0)
}

// meets takes a message from the expected peer if it is the expected one. One with
// its name that does not fit ends the expectation, so that no later one overtakes it.
func (x *expectation) meets(h *Header, payload []byte) bool {
	if h.group != x.group || h.tag != uint32(x.Tag) || h.flags != x.flags() || h.seq != x.Seq && !h.user() {
		return false
	}
	p := x.from
	if x.from = nil; x.take(h, payload) {
		p.consume(h)
	}
	return x.met
}

func (x *expectation) take(h *Header, payload []byte) bool {
	switch {
	case h.kind != frameEager || h.sig != x.Sig || len(payload) != x.buf.Len:
		return false
	case x.with.Len > 0:
		reduce.For(x.Sig.Type, x.Sig.Op)(x.buf.Host, x.with.Host, unsafe.Pointer(&payload[0]), len(payload))
	default:
		copy(x.buf.Bytes(), payload)
	}
	x.met = true
	return true
}

// tryExchange does what it can of a point-to-point call, and returns the halves that are left.
func (f *Future) tryExchange(send, recv *Message) (_, _ *Message) {
	g := f.group
	if send != nil {
		if !f.addressQuickly(send) || g.members[send.Peer].stalled > 0 || !f.TrySend(send.Buf.Span) {
			return send, recv
		}
		f.Bytes += send.Buf.Len
	}
	if recv != nil {
		if !f.addressQuickly(recv) || g.arrivals.Len() > 0 || !f.TryRecv(recv.Buf.Span, span.Span{}) {
			return nil, recv
		}
		f.Bytes += recv.Buf.Len
		f.status = Status{recv.Peer, recv.Tag, int(f.Envelope().Sig.Count)}
	}
	return nil, nil
}

func (f *Future) addressQuickly(m *Message) bool {
	name := f.Envelope()
	name.Peer, name.Tag, name.Seq, name.User = m.Peer, m.Tag, 0, true
	name.Sig.Kind, name.Sig.Type, name.Sig.Op, name.Sig.Root, name.Sig.Count = call.Send, m.Buf.Type, 0, 0, uint64(m.Buf.Count())
	return f.Quick(m.Buf.Len) && !m.Buf.OnGPU() && m.Peer != AnySource && m.Tag != AnyTag
}
