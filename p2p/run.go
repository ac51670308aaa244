package p2p

import (
	"cmp"
	"slices"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// maxRunning is how many collectives of one channel advance at once. The rest wait
// their turn, in the order that is the same on all peers.
const maxRunning = 4

// coldSize is the size from which a buffer is taken to be too large for the cache.
const coldSize = 8 << 20

// A run is one call in progress: a schedule, bound to the call's memory.
//
// It first waits for the program's own GPU work and reserves its scratch memory. Then
// it makes a pass through the schedule for each slice, several at once. A pass posts a
// request for each step once the steps before that one have finished.
type run struct {
	ch     *channel
	future *future        // nil for a service
	node   fifo.Node[run] // in ch.runs
	born   int            // the tick
	err    error

	schedule *engine.Schedule
	buffers  [engine.Scratch + 1]span.Span
	gates    gates

	// For a collective.
	sig call.Signature
	seq uint32
	geometry
	gpu    *stage.Stager // nil for host memory
	setup  request
	growth *growth
	turn   int // among those of its batch that need scratch memory

	// For tagged messages, by buffer.
	tagged    bool
	addresses [engine.Scratch]address
	access    access // nil unless it is a Read or Write

	nextSlice int
	passes    []pass
	open      int // requests that are posted and have not been reported

	// By pass and step.
	requests []request
	waits    []int32 // for earlier steps
}

type pass struct{ slice, open int }

// A growth is GPU scratch memory in the making. It may outlast its run.
type growth struct {
	over bool
	err  error
}

func (ch *channel) newRun(f *future, schedule *engine.Schedule, dst, src span.Span) *run {
	r := ch.e.runs.Get()
	r.ch, r.future, r.born, r.err, r.schedule, r.nextSlice = ch, f, ch.e.clock.ticks, nil, schedule, 0
	r.buffers[engine.Dst], r.buffers[engine.Src] = dst, src
	ch.runs.Push(&r.node, r)
	if f != nil {
		f.run = r
	}
	return r
}

// size makes room for so many passes at once. Requests that an earlier run left there have all ended.
func (r *run) size(passes int) {
	steps := len(r.schedule.Steps)
	r.passes, r.requests, r.waits = resize(r.passes, passes), resize(r.requests, passes*steps), resize(r.waits, passes*steps)
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func (ch *channel) newCollective(f *future, c *engine.Call, seq uint32, schedule *engine.Schedule) *run {
	r := ch.newRun(f, schedule, c.Dst.Span, c.Src.Span)
	f.nbytes = c.Bytes
	ch.e.collectives++
	r.tagged, r.sig, r.seq, r.gpu = false, c.Sig, seq, nil
	if c.Dst.OnGPU() || c.Src.OnGPU() {
		r.gpu = ch.e.gpu
	}
	r.set(c, schedule, ch.self)
	return r
}

// enqueue starts a collective, now or in its turn.
func (r *run) enqueue() {
	ch := r.ch
	if ch.running == maxRunning || ch.queued.Len() > 0 {
		ch.queued.Push(r)
		return
	}
	ch.running++
	r.prepare()
}

// prepare starts a collective whose turn has come.
func (r *run) prepare() {
	// A part borrows the schedule of another kind of call, and an arena goes by the kind.
	if r.ch.wantsArena(r.schedule) && !r.sig.Kind.InParts() {
		r.share()
	} else {
		r.reserve()
	}
}

// reserve launches a collective once it has all that it needs.
func (r *run) reserve() {
	if r.ch.err == nil && r.ready() {
		r.launch()
		return
	}
	r.open++
	r.setup = request{run: r, step: -1}
	if r.setup.begin(&r.ch.local) {
		r.ch.e.stall(&r.setup)
	}
}

// retrySetup reports whether the wait of reserve is over.
func (r *run) retrySetup() bool {
	switch {
	case r.growth != nil && r.growth.err != nil:
		r.ch.failCall(r.sig.Kind, r.growth.err)
	case r.ready():
		r.setup.finish()
	default:
		return false
	}
	return true
}

// ready reports whether the gates are open, and then whether it has got the scratch memory.
func (r *run) ready() bool {
	if b := r.future.batch; b != nil {
		return b.admits(r)
	}
	pool, scratch := &r.ch.e.scratch, &r.buffers[engine.Scratch]
	need := r.scratchBytes(r.schedule)
	switch {
	case r.gpu != nil && (!r.gpu.Passes(&r.gates[engine.Src]) || !r.gpu.Passes(&r.gates[engine.Dst])):
		return false
	case need == 0:
	case r.gpu == nil:
		*scratch = pool.Host(need)
	default:
		*scratch = pool.GPU(need)
		if scratch.Len == 0 && (r.growth == nil || r.growth.over) {
			r.growth = r.ch.e.growScratch(need)
		}
	}
	return scratch.Len >= need
}

func (e *localEngine) growScratch(nbytes int) *growth {
	g := new(growth)
	e.scratch.Grow(e.gpu, nbytes, func(grown span.Span, err error) {
		e.scratch.Put(grown)
		g.over, g.err = true, err
	})
	return g
}

// launch starts the first passes. A collective gets their memory only now, since thousands may wait on a stream.
func (r *run) launch() {
	if !r.tagged {
		r.size(min(r.slices, r.window()))
	}
	for i := range r.passes {
		r.refill(i)
	}
	if r.open == 0 { // nothing to do: still end in a round of progress, and not within the caller
		r.open++
		r.setup = request{run: r, step: -1}
		r.setup.finish()
	}
}

// window returns the most slices in flight at once.
func (r *run) window() int {
	if r.gpu != nil && r.gpu.TakesTurns() {
		return cmp.Or(r.schedule.TurnWindow, r.schedule.Window)
	}
	return r.schedule.Window
}

// refill starts, in the place of a pass that is over, the next slice that has work in it.
func (r *run) refill(i int) {
	p, steps := &r.passes[i], r.schedule.Steps
	for p.open = 0; p.open == 0 && r.nextSlice < r.slices && r.err == nil; r.nextSlice++ {
		p.slice = r.nextSlice
		waits := r.waits[i*len(steps):][:len(steps)]
		for j := range steps {
			waits[j] = int32(steps[j].Waits)
		}
		for _, j := range r.schedule.First {
			r.post(i, j)
		}
	}
}

// resume goes on with a call of one slice, of which the quick path has done some steps.
func (r *run) resume(done int) {
	steps, left := r.schedule.Steps, r.schedule.Sequence[done:]
	r.passes[0], r.nextSlice = pass{}, 1
	for _, j := range left {
		r.waits[j] = int32(steps[j].Waits)
	}
	for _, j := range r.schedule.Sequence[:done] {
		for _, next := range steps[j].Next {
			r.waits[next]--
		}
	}
	for _, j := range left {
		if r.waits[j] == 0 {
			r.post(0, j)
		}
	}
}

// post starts step j of pass i.
func (r *run) post(i, j int) {
	if r.tagged {
		r.postTagged(j)
	} else {
		r.postStep(i, j)
	}
}

func (r *run) newRequest(i, j int) *request {
	r.passes[i].open++
	r.open++
	req := &r.requests[i*len(r.schedule.Steps)+j]
	*req = request{}
	req.run, req.pass, req.step = r, i, j
	return req
}

func (r *run) hasLiveRequest() bool {
	for i := range r.requests {
		if r.requests[i].isLive() {
			return true
		}
	}
	return false
}

// finished goes on from a request that is over.
func (r *run) finished(req *request) {
	r.err = cmp.Or(r.err, req.err)
	r.open--
	switch {
	case req != &r.setup:
		r.stepFinished(req)
	case r.err != nil || r.nextSlice > 0:
	case req.shared: // the arena could not take it
		r.reserve()
	default:
		r.launch()
	}
	if r.open == 0 {
		r.retire()
	}
}

func (r *run) stepFinished(req *request) {
	i, steps := req.pass, r.schedule.Steps
	step := &steps[req.step]
	req.Buf, req.With = span.Span{}, span.Span{} // or a pooled run would keep the caller's memory alive
	switch {
	case r.tagged:
		r.taggedFinished(req)
	case r.err == nil:
		if step.Action >= engine.Copy && r.gpu == nil {
			r.compute(step, i)
		}
		r.release(i, step)
	}
	r.passes[i].open--
	if r.passes[i].open == 0 {
		r.refill(i)
	}
}

// release posts the steps of pass i that waited only for one more, which is over.
func (r *run) release(i int, step *engine.Step) {
	waits := r.waits[i*len(r.schedule.Steps):]
	for _, j := range step.Next {
		waits[j]--
		if waits[j] == 0 {
			r.post(i, j)
		}
	}
}

// retire resolves the call and lets the next collective go.
func (r *run) retire() {
	ch, f, err := r.ch, r.future, r.err
	hadTurn := !r.tagged && !r.sig.Captured
	if r.access != nil {
		r.access.retire(err)
		r.access = nil
	}
	if !r.tagged {
		ch.e.collectives--
		if f.batch != nil {
			f.batch.passScratch(r)
		}
	}
	if hadTurn {
		ch.supervisor.End(r.seq, ch.err != nil)
	}
	ch.e.scratch.Put(r.buffers[engine.Scratch])
	r.gates.release()
	r.node.Remove()
	r.ch, r.future, r.growth = nil, nil, nil
	clear(r.buffers[:])
	ch.e.runs.Put(r)
	if f != nil {
		f.resolve(err)
	}
	switch {
	case !hadTurn:
	case ch.queued.Len() > 0:
		ch.queued.Pop().prepare()
	default:
		ch.running--
	}
}
