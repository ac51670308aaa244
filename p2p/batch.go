package p2p

import (
	"context"
	"sync/atomic"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// A batch is the calls that one Hold stands for: a call on a stream, or a group of them.
//
// They take their places in the channel's order when they are queued. A captured batch
// gets new runs at each arrival of its Hold, and lasts as long as its graph.
type batch struct {
	ch    *channel
	node  fifo.Node[batch] // in ch.streams
	chain *chain
	kind  call.Kind // for errors

	calls []engine.Queued
	plans []plan // by call, if it is captured
	late  bool   // it counts in streams.late

	hold      device.Hold
	placement device.Placement
	queueing  atomic.Int32
	arrived   bool // and not released
	passed    bool // it has been released
	open      int  // runs

	early fifo.List[request] // stalled before the arrival

	// Its collectives take turns with the scratch memory, in their order.
	scratch        span.Span
	takers, served int

	// For engine.Future, which a captured batch resolves once it is queued.
	done    chan struct{} // nil if nobody waits
	over    bool
	err     error
	status  engine.Status
	unwatch func() bool
}

// How far the queueing of a batch is.
const (
	underWay = iota
	awaited  // the batch is over but for that, and its caller has to end it
	queued
)

type plan struct {
	seq      uint32
	schedule *engine.Schedule
}

func (b *batch) captured() bool { return b.chain.capture != 0 }

// enter makes b a call of the engine's, until end.
func (b *batch) enter() {
	e := b.ch.e
	b.chain.batches++
	b.ch.streams.batches.Push(&b.node, b)
	e.batches.add(b)
	e.calls++
}

// begin numbers the collectives and starts the runs that need not wait for the arrival. It
// returns the scratch memory that they need.
func (b *batch) begin() (scratchBytes int) {
	ch := b.ch
	if b.captured() {
		b.plans = make([]plan, len(b.calls))
	}
	for i := range b.calls {
		q := &b.calls[i]
		switch {
		case q.IsCollective() && b.captured():
			c, p := &q.Call, &b.plans[i]
			c.Sig.Captured = true
			p.seq, p.schedule = ch.supervisor.Begin(c)
			ch.supervisor.End(p.seq, false)
			var g geometry
			g.set(c, p.schedule, ch.self)
			scratchBytes = max(scratchBytes, g.scratchBytes(p.schedule))
		case q.IsCollective():
			seq, schedule := ch.supervisor.Begin(&q.Call)
			r := b.newCollective(&q.Call, plan{seq, schedule})
			scratchBytes = max(scratchBytes, r.scratchBytes(schedule))
			r.enqueue()
		case b.late:
		case b.captured() || ch.streams.late > 0:
			b.late = true
			ch.streams.late++
		default:
			b.startExchange(&q.Exchange)
		}
	}
	return scratchBytes
}

func (b *batch) newFuture(kind call.Kind) *future {
	f := b.ch.newFuture(context.Background(), kind, false)
	f.batch, f.began = b, b.ch.e.now()
	b.open++
	return f
}

func (b *batch) newCollective(c *engine.Call, p plan) *run {
	r := b.ch.newCollective(b.newFuture(c.Sig.Kind), c, p.seq, p.schedule)
	r.gpu = b.ch.e.gpu // even if this rank's buffers are empty
	if r.scratchBytes(p.schedule) > 0 {
		r.turn = b.takers
		b.takers++
	}
	return r
}

func (b *batch) startExchange(x *engine.Exchange) {
	r := b.ch.newExchange(b.newFuture(x.Kind), x, exchangeSchedule(x.Kind))
	gate := stage.GateOf((*arrivalOf)(b))
	r.gates[engine.Src], r.gates[engine.Dst] = gate, gate
	r.launch()
}

// arrivalOf is the arrival of a batch's Hold, as a device.Event.
type arrivalOf batch

func (a *arrivalOf) Done() (bool, error) { return a.arrived, nil }
func (*arrivalOf) Release()              {}

// admits reports whether a collective of b's may start, and gives it the scratch memory.
func (b *batch) admits(r *run) bool {
	if !b.arrived || r.scratchBytes(r.schedule) == 0 {
		return b.arrived
	}
	if r.turn == b.served {
		r.buffers[engine.Scratch] = b.scratch
	}
	return r.turn == b.served
}

// passScratch takes the scratch memory back from a run that is over.
func (b *batch) passScratch(r *run) {
	if r.buffers[engine.Scratch].Len > 0 {
		r.buffers[engine.Scratch] = span.Span{}
		b.served++
	}
}

// last makes b an engine.Future, which the end of ctx cancels.
func (b *batch) last(ctx context.Context) {
	e := b.ch.e
	b.done = make(chan struct{})
	if ctx.Done() == nil || b.captured() {
		return
	}
	b.unwatch = context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.unlock()
		if !b.over {
			b.ch.cancelCall(b.kind, ctx.Err())
		}
	})
}

func (b *batch) endQueueing(err error) {
	if err != nil {
		b.ch.failCall(b.kind, err)
	}
	if b.captured() {
		b.resolve(err)
	}
	b.queueing.Store(queued)
	b.review()
}

// isQueued reports whether the queueing is over. If not, its end will review b.
func (b *batch) isQueued() bool {
	return !b.queueing.CompareAndSwap(underWay, awaited) && b.queueing.Load() == queued
}

// arrive starts what waited for the stream.
func (b *batch) arrive() {
	b.arrived = true
	b.open++ // a failure must not end b halfway
	for r := b.early.First(); r != nil; r = b.early.First() {
		r.queue.Remove()
		b.ch.e.stall(r)
	}
	for i := range b.calls {
		switch q := &b.calls[i]; {
		case q.IsCollective() && b.captured():
			// Ranks may see a replay and the other calls in different orders, so it waits for no turn.
			b.newCollective(&q.Call, b.plans[i]).reserve()
		case !q.IsCollective() && b.late:
			b.startExchange(&q.Exchange)
		}
	}
	b.step()
}

// runEnded takes the result of one call, and recycles its future.
func (b *batch) runEnded(f *future) {
	if f.err != nil {
		b.ch.failCall(f.kind, f.err) // nothing else would tell the program
		b.fail(f.err)
	} else if !b.over {
		b.status = f.status
	}
	f.ctx, f.batch = nil, nil
	b.ch.e.futures.Put(f)
	b.step()
}

func (b *batch) fail(err error) {
	if !b.over && b.err == nil {
		b.err = err
	}
}

// step notes that a run is over.
func (b *batch) step() {
	b.open--
	b.review()
}

// review lets the stream go on once no run is left. That does not wait for the end of the
// queueing, whose last driver call may be behind a cudaFree that waits for the Hold.
func (b *batch) review() {
	switch {
	case b.open > 0:
	case (b.ch.err != nil || (b.arrived || b.passed) && !b.captured()) && b.isQueued():
		b.end()
	case b.arrived:
		b.arrived, b.passed = false, true
		b.ch.e.gpu.Holds().Release(b.hold)
	}
}

// end lets every stream go on past the Hold, now and later.
func (b *batch) end() {
	e, s := b.ch.e, &b.ch.streams
	e.gpu.Holds().Forget(b.hold, b.placement)
	e.batches.remove(b)
	b.node.Remove()
	if b.late {
		s.late--
	}
	s.leave(b.chain, &e.scratch)
	b.ch.tendHandover()
	if b.arrived || b.passed {
		b.resolve(nil)
	} else {
		b.resolve(b.ch.err)
	}
}

func (b *batch) resolve(err error) {
	if b.over {
		return
	}
	b.fail(err)
	b.over = true
	if b.unwatch != nil {
		b.unwatch()
	}
	if b.done != nil {
		close(b.done)
	}
	b.ch.e.endCall()
}

// Done implements engine.Future.
func (b *batch) Done() <-chan struct{} { return b.done }

// Wait implements engine.Future.
func (b *batch) Wait() (engine.Status, error) {
	<-b.done
	return b.status, b.err
}
