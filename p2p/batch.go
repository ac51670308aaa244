package p2p

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// A batch is the calls that one turn of a Hold stands for: a call on a stream, or a group of them.
//
// They take their places in the channel's order when they are queued. A captured batch
// gets new runs at each arrival of its Hold, and lasts as long as its graph.
type batch struct {
	// Progress may take b in while its caller launches. So what each writes lies at one end.
	queueing atomic.Int32
	unwatch  func() bool
	done     chan struct{} // for engine.Future; nil if nobody waits
	err      error
	status   engine.Status

	hold   device.Hold
	graph  *chain // nil unless it is captured
	ch     *channel
	kind   call.Kind // for errors
	calls  []engine.Queued
	plans  []plan // by call, if it is captured
	handed handing

	node     fifo.Node[batch] // in ch.streams
	late     bool             // it counts in streams.late
	arrived  bool             // in a graph, only until its release
	released bool             // in a row
	open     int              // runs

	early fifo.List[request] // stalled before the arrival

	// Its collectives take turns with the scratch memory, in their order.
	scratch        span.Span
	takers, served int

	over bool // its Future is resolved, as that of a captured batch is once it is queued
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

func (b *batch) captured() bool { return b.graph != nil }

func (b *batch) chain() *chain { return cmp.Or(b.graph, &b.ch.streams.row.chain) }

// enter makes b a call of the engine's, until end.
func (b *batch) enter() {
	e, s := b.ch.e, &b.ch.streams
	b.chain().batches++
	e.batches++
	e.calls++
	if b.captured() {
		s.captured.Push(&b.node, b)
		e.captured[b.hold] = b
	} else {
		s.row.batches.Push(&b.node, b)
	}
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

// watch has the end of ctx cancel b. It needs no lock, since b's queueing is not over.
func (b *batch) watch(ctx context.Context) {
	if ctx.Done() == nil || b.captured() {
		return
	}
	e := b.ch.e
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

// review lets the stream go on once no run is left, nor an earlier batch of a row. That does not wait for the
// end of the queueing, whose last driver call may be behind a cudaFree that waits for the Hold.
func (b *batch) review() {
	switch {
	case b.open > 0:
	case !b.captured():
		b.ch.reviewRow()
	case b.ch.err != nil && b.isQueued():
		b.end()
	case b.arrived:
		b.arrived = false
		b.hold.Release()
	}
}

// end undoes enter. Every replay of a graph then goes on past its Hold.
func (b *batch) end() {
	e, s := b.ch.e, &b.ch.streams
	if b.captured() {
		b.hold.Forget()
		delete(e.captured, b.hold)
	}
	e.batches--
	b.node.Remove()
	if b.late {
		s.late--
	}
	s.leave(b.chain(), &e.scratch)
	if b.arrived {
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
