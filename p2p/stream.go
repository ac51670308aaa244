package p2p

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// Calls on a stream are ordinary runs, which wait for a device.Hold and release it when they
// are over (batch.go). The caller's goroutine makes every driver call: it first gets all the
// memory that the runs need, and then launches the Hold.

// streams is a channel's calls on streams.
type streams struct {
	_ cpu.Gap
	// order is held while calls are queued, so that their launches come in the order of their
	// numbers. It is taken before the engine's lock, and never by progress.
	order sync.Mutex
	_     cpu.Gap

	row      row
	captured fifo.List[batch]
	graphs   map[uint64]*chain // by capture
	// late counts the batches whose messages are posted only when their Hold arrives. A graph's
	// are, and messages must not overtake each other. So while there is one, all are.
	late     int
	handover handover
}

// A chain is batches that wait for each other, whatever their streams: those of a row, or of
// one capture. So they take few multiprocessors, and share their scratch memory.
type chain struct {
	capture uint64
	batches int
	last    device.Event // behind the latest Hold of a capture
	scratch []span.Span  // each larger than the one before, which earlier batches may use
}

func (s *streams) chainOf(capture uint64) *chain {
	if s.graphs == nil {
		s.graphs = make(map[uint64]*chain)
	}
	if s.graphs[capture] == nil {
		s.graphs[capture] = &chain{capture: capture}
	}
	return s.graphs[capture]
}

// maxBatches bounds those of an engine. Captured ones run out of Holds a little sooner, since rows keep some.
const maxBatches = device.MaxHolds - 1

// Enqueue implements engine.Channel.
func (ch *channel) Enqueue(ctx context.Context, stream uintptr, calls []engine.Queued, lasting bool) (engine.Future, error) {
	showOrderIfExposed()
	e := ch.e
	ch.streams.order.Lock()
	defer ch.streams.order.Unlock()
	a, unfit := e.admitQueued(stream, calls)
	defer a.release()

	b := &batch{ch: ch, kind: kindOf(calls), calls: calls}
	if lasting {
		b.done = make(chan struct{})
	}
	var err error
	if unfit != nil || a.capture != 0 || ctx.Err() != nil || !ch.streams.handover.give(b) {
		e.mu.Lock()
		refusal := b.accept(ctx, a.capture, unfit)
		if refusal == nil {
			err = b.prepare(ctx)
		}
		e.unlock()
		if refusal != nil {
			return nil, refusal
		}
	}
	if lasting {
		b.watch(ctx)
	}

	if err == nil {
		err = b.launch(a.gpu, stream, a.after)
	}
	// Taking the lock from the polling goroutine again would add a tenth to the call.
	if err != nil || b.captured() || !b.queueing.CompareAndSwap(underWay, queued) {
		e.mu.Lock()
		defer e.unlock()
		ch.takeIn()
		b.endQueueing(err)
	}
	return b, err
}

// An admitted is what the driver says about calls for a stream.
type admitted struct {
	gpu     *stage.Stager
	capture uint64
	after   []device.Event // on the other streams that the buffers were wrapped with
}

func (a *admitted) release() {
	for _, event := range a.after {
		event.Release()
	}
}

// admitQueued is admit for calls on a stream, each of which has a GPU buffer.
func (e *localEngine) admitQueued(stream uintptr, calls []engine.Queued) (a admitted, err error) {
	var others []uintptr
	for i := range calls {
		dst, src := calls[i].Buffers()
		for _, v := range [...]*span.View{dst, src} {
			if v.GPU == nil && v.Len > 0 {
				return a, fault.Invalidf("a call on a stream has a buffer in host memory")
			}
			if v.GPU == nil || v == src && src.Span == dst.Span && src.Stream == dst.Stream && dst.GPU != nil {
				continue
			}
			if a.gpu, err = e.checkBuffer(v); err != nil {
				return a, err
			}
			for other := range v.Streams {
				if other != stream && !slices.Contains(others, other) {
					others = append(others, other)
				}
			}
		}
	}
	if a.capture, err = a.gpu.Capture(stream); err != nil {
		return a, err
	}
	for _, other := range others {
		if a.capture != 0 {
			return a, fault.Invalidf("a graph cannot wait for stream %#x, with which a buffer was wrapped: wrap it with NoStream", other)
		}
		event, err := a.gpu.Record(other)
		if err != nil {
			return a, err
		}
		a.after = append(a.after, event)
	}
	return a, nil
}

func (e *localEngine) checkBuffer(v *span.View) (*stage.Stager, error) {
	e.admission.Lock()
	defer e.admission.Unlock()
	gpu, err := e.useGPU(v.GPU)
	if err != nil {
		return nil, err
	}
	return gpu, gpu.CheckBuffer(v)
}

// accept reserves and enters. If it refuses the calls, that fails the channel only for a collective.
func (b *batch) accept(ctx context.Context, capture uint64, unfit error) error {
	ch, e := b.ch, b.ch.e
	if err := ch.obstacle(ctx, b.kind); err != nil {
		return err
	}
	if unfit == nil {
		unfit = e.gpu.Err()
	}
	if unfit == nil && (e.batches >= maxBatches || !b.reserve(capture)) {
		unfit = fault.Invalidf("%d calls of this rank are on streams or in graphs, which is the limit", e.batches)
	}
	if unfit != nil {
		if firstCollective(b.calls) >= 0 {
			ch.failCall(b.kind, unfit)
		}
		return unfit
	}
	b.enter()
	return nil
}

// reserve gives b its Hold and its chain, unless all Holds are taken.
func (b *batch) reserve(capture uint64) bool {
	if capture == 0 {
		b.hold = b.ch.openRow()
		return b.hold != nil
	}
	if b.hold = b.ch.e.gpu.Reserve(device.InGraph); b.hold != nil {
		b.graph = b.ch.streams.chainOf(capture)
	}
	return b.hold != nil
}

// firstCollective returns its index, or -1.
func firstCollective(calls []engine.Queued) int {
	return slices.IndexFunc(calls, func(q engine.Queued) bool { return q.IsCollective() })
}

// kindOf returns the operation by which errors name a batch.
func kindOf(calls []engine.Queued) call.Kind { return calls[max(firstCollective(calls), 0)].Kind() }

// prepare begins a new batch, and gets all that it needs.
func (b *batch) prepare(ctx context.Context) error {
	scratchBytes := b.begin()
	err := b.provide(ctx, scratchBytes)
	if err == nil && !b.captured() && !b.ch.e.nearLimit() {
		b.ch.streams.handover.open(b, scratchBytes)
	}
	return err
}

// provide waits, with the engine's lock released, until b has all that takes a driver call.
func (b *batch) provide(ctx context.Context, scratchBytes int) (err error) {
	e, c := b.ch.e, b.chain()
	var growth *growth
	ready := func() bool {
		stocked, failure := e.gpu.Stock()
		if last := len(c.scratch) - 1; last >= 0 && c.scratch[last].Len >= scratchBytes {
			b.scratch = c.scratch[last]
		} else if scratchBytes > 0 {
			if b.scratch = e.scratch.GPU(scratchBytes); b.scratch.Len > 0 {
				c.scratch = append(c.scratch, b.scratch)
			} else if growth == nil || growth.over && growth.err == nil {
				growth = e.growScratch(scratchBytes)
			} else {
				failure = cmp.Or(failure, growth.err)
			}
		}
		err = cmp.Or(b.ch.err, failure)
		return err != nil || stocked && b.scratch.Len >= scratchBytes
	}
	if !e.sleepUntil(ctx, ready) {
		return ctx.Err()
	}
	return err
}

// launch puts b's Hold on the stream. It needs no engine's lock, since b does not end before
// its queueing does, and keeps its row or its chain open.
func (b *batch) launch(gpu *stage.Stager, stream uintptr, after []device.Event) error {
	c := b.graph
	if c != nil && c.last != nil {
		after = append(after, c.last)
	}
	behind, err := gpu.Launch(device.Launch{Hold: b.hold, Stream: stream, After: after})
	if c != nil && err == nil {
		if c.last != nil {
			c.last.Release()
		}
		c.last = behind
	}
	return err
}

// leave gives back what the chain holds, once it has no batch left.
func (s *streams) leave(c *chain, scratch *stage.Scratch) {
	c.batches--
	if c.batches > 0 {
		return
	}
	delete(s.graphs, c.capture)
	if c.last != nil {
		c.last.Release()
	}
	for _, piece := range c.scratch {
		scratch.Put(piece)
	}
	c.last, c.scratch = nil, c.scratch[:0]
}

// failStreams ends the batches that have no run to do so.
func (ch *channel) failStreams() {
	ch.takeIn()
	ch.reviewRow()
	for _, b := range slices.Collect(ch.streams.captured.All) {
		b.review()
	}
}

// pollHolds starts the batches whose Holds have arrived, and reports whether there were any.
func (e *localEngine) pollHolds() (moved bool) {
	e.takeInDue() // after the Poll, so that each arrival finds its batch
	for hold := e.gpu.Arrival(); hold != nil; hold = e.gpu.Arrival() {
		e.batchAt(hold).arrive()
		moved = true
	}
	return moved
}

// batchAt returns the batch whose turn at a Hold it is.
func (e *localEngine) batchAt(hold device.Hold) *batch {
	for _, ch := range e.rows {
		if r := &ch.streams.row; r.hold == hold {
			return r.batches.First()
		}
	}
	return e.captured[hold]
}

// dropGraphs ends the batches of graphs that the program has destroyed.
func (e *localEngine) dropGraphs() {
	for _, b := range e.captured {
		if b.queueing.Load() == queued && b.open == 0 && b.hold.Dropped() {
			b.end()
		}
	}
}
