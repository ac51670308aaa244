package p2p

import (
	"context"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

// The quick path runs the schedule of a small blocking call on host memory, when that is
// the engine's only call. It takes the steps one at a time and does without a future, a
// run and requests, whose bookkeeping takes longer than a message takes to cross shared
// memory. It handles only the plain case. At the first step that it cannot do soon,
// it hands the rest of the schedule to a run.

// quickShared bounds a call that goes through an arena on the quick path, since that keeps the lock.
const quickShared = 1 << 20

// isPlain reports whether a buffer is contiguous host memory.
func isPlain(v *span.View) bool { return v.Addr == 0 && v.List == nil }

// isIdle reports whether a call may take the quick path.
func (ch *channel) isIdle(ctx context.Context) bool {
	return ch.e.calls == 0 && ch.err == nil && ch.leavers == 0 && ctx.Err() == nil
}

// runQuickly returns nil if the collective is over, and otherwise the future that carries it on.
func (ch *channel) runQuickly(ctx context.Context, c *engine.Call) *future {
	e := ch.e
	seq, schedule := ch.supervisor.Begin(c)
	var s *script
	switch {
	case ch.err != nil:
	case !ch.wantsArena(schedule):
		s = e.quick.scripts.of(c, schedule, ch)
	case ch.sharing.settled && c.Bytes <= quickShared:
		return ch.shareQuickly(ctx, c, seq, schedule)
	}
	if s == nil || len(s.lines) == 0 {
		f := ch.newFuture(ctx, c.Sig.Kind, false)
		ch.newCollective(f, c, seq, schedule).enqueue()
		return f
	}
	var scratch span.Span
	if s.scratch > 0 {
		scratch = e.scratch.Host(s.scratch)
	}
	q := e.beginQuick(ch, c.Sig.Kind)
	q.header.Flags, q.header.Seq = 0, seq
	q.header.Sig.Set(&c.Sig)
	if done := q.play(s, &bases{engine.Src: c.Src.Host, engine.Dst: c.Dst.Host, engine.Scratch: scratch.Host}); done < len(s.lines) {
		f := q.handOver(ctx)
		r := ch.newCollective(f, c, seq, schedule)
		r.buffers[engine.Scratch] = scratch
		ch.running++
		r.size(1)
		r.resume(done)
		return f
	}
	if s.scratch > 0 {
		e.scratch.Put(scratch)
	}
	ch.supervisor.End(seq, ch.err != nil)
	q.finish(c.Bytes)
	return nil
}

// play returns how many lines of a script it could do.
func (q *quick) play(s *script, b *bases) int {
	sig := &q.header.Sig
	for i := range s.lines {
		l, ok := &s.lines[i], true
		if sig.Kind == call.AllToAllV {
			sig.Count = pairCount(sig, l.nbytes)
		}
		switch n := l.nbytes; l.Action {
		case engine.Send:
			ok = q.send(l.Peer, l.Tag, b.at(l.in, n), i+1 < len(s.lines) && s.lines[i+1].Action == engine.Send)
		case engine.Recv:
			ok = q.recv(l.Peer, l.Tag, b.at(l.out, n), nil)
		case engine.RecvReduce:
			ok = q.recv(l.Peer, l.Tag, b.at(l.out, n), b.at(l.in, n))
		case engine.Copy:
			reduce.Copy(b.at(l.out, n), b.at(l.in, n))
		case engine.Fold:
			fold := q.ch.newFold(l.Step, sig)
			for _, in := range s.inputs[l.inputs:][:len(l.In)] {
				fold.Inputs = append(fold.Inputs, span.Of(b.at(in, n)))
			}
			fold.Into(span.Of(b.at(l.out, n)), nil)
		}
		if !ok {
			return i
		}
	}
	return len(s.lines)
}

// exchangeQuickly is runQuickly for tagged messages.
func (ch *channel) exchangeQuickly(ctx context.Context, x *engine.Exchange) (engine.Status, *future) {
	q, done := ch.e.beginQuick(ch, x.Kind), 0
	if m := &x.Send; x.Kind != call.Recv {
		if !q.address(m) || !q.send(m.Peer, m.Tag, m.Buf.Bytes(), false) {
			return engine.Status{}, q.handOverExchange(ctx, x, done)
		}
		done++
	}
	m := &x.Recv
	if x.Kind == call.Send {
		q.finish(x.Send.Buf.Len)
		return engine.Status{}, nil
	}
	if !q.address(m) || ch.unmatched.Len() > 0 || !q.recv(m.Peer, m.Tag, m.Buf.Bytes(), nil) {
		return engine.Status{}, q.handOverExchange(ctx, x, done)
	}
	q.finish(x.Send.Buf.Len + m.Buf.Len)
	return engine.Status{Source: m.Peer, Tag: m.Tag, Count: int(q.header.Sig.Count)}, nil
}

// handOverExchange has a run take over after so many steps.
func (q *quick) handOverExchange(ctx context.Context, x *engine.Exchange, done int) *future {
	f := q.handOver(ctx)
	q.ch.newExchange(f, x, exchangeSchedule(x.Kind)).resume(done)
	return f
}

// address makes m the next message, and reports whether it is small and has no wildcard.
func (q *quick) address(m *engine.Message) bool {
	h := &q.header
	h.Flags, h.Seq = flagTagged, 0
	h.Sig.Kind, h.Sig.Type, h.Sig.Op, h.Sig.Root, h.Sig.Count = call.Send, m.Buf.Type, 0, 0, uint64(m.Buf.Count())
	return m.Buf.Len <= q.ch.e.cfg.EagerLimit && m.Peer != engine.AnySource && m.Tag != engine.AnyTag
}
