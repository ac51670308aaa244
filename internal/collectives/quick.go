package collectives

import (
	"context"
	"slices"
	"unsafe"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/p2p"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

// A small blocking call takes its plan's steps one at a time, as a p2p.Quick. If a
// step cannot go that way, the rest of the plan runs as usual.

// quickSteps bounds the plans for which one step at a time can pay.
const quickSteps = 128

// sequence orders a plan's steps so that a rank does all it can before it waits.
// It returns nil for plans that relay many blocks, whose receives must all be open at once.
func sequence(shape Shape, plan *Plan) (order []int) {
	if len(plan.Steps) > quickSteps || plan.Blocks > 2 && shape.Algorithm != Direct {
		return nil
	}
	reluctance := func(j int) int {
		switch step := &plan.Steps[j]; {
		case step.Action == Send:
			return 0
		case step.Action >= Copy:
			return 1
		case len(step.Next) > 0: // others may be waiting for what follows
			return 2
		}
		return 3
	}
	done := make([]int, len(plan.Steps))
	for ready := slices.Clone(plan.First); len(ready) > 0; ready = ready[1:] {
		slices.SortStableFunc(ready, func(i, j int) int { return reluctance(i) - reluctance(j) })
		order = append(order, ready[0])
		for _, j := range plan.Steps[ready[0]].Next {
			if done[j]++; done[j] == plan.Steps[j].Waits {
				ready = append(ready, j)
			}
		}
	}
	return order
}

// A script is a plan's sequence with the offsets of one size of call worked out.
type script struct {
	written bool
	lines   []line // none if the call cannot be quick
	inputs  []place
	scratch int // bytes
}

type line struct {
	*Step
	nbytes int
	out    place
	in     int // where its inputs start
}

// bases holds where each Buffer starts.
type bases [Scratch + 1]unsafe.Pointer

func (b *bases) at(p place, nbytes int) []byte {
	if nbytes == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(b[p.buffer], p.offset)), nbytes)
}

func (x *Executor) writeScript(how *choice, c *Call) {
	s := &how.script
	s.written, s.lines, s.inputs = true, s.lines[:0], s.inputs[:0]
	var g geometry
	if g.set(c, how.prepared, x.group.Rank()); g.slices > 1 || g.longest > x.group.EagerLimit() {
		return
	}
	s.scratch = how.plan.Slots * g.slot
	for _, j := range how.sequence {
		step := &how.plan.Steps[j]
		_, nbytes, _ := g.extent(step, 0)
		s.lines = append(s.lines, line{step, nbytes, g.place(step.Out, 0, 0), len(s.inputs)})
		for _, in := range step.In {
			s.inputs = append(s.inputs, g.place(in, 0, 0))
		}
	}
}

// Do carries out c and waits for it. It takes the lock itself.
func (x *Executor) Do(ctx context.Context, c *Call) error {
	kind := c.Sig.Kind
	var q *p2p.Quick
	if c.SrcCounts == nil && !c.Dst.OnGPU() && !c.Src.OnGPU() {
		q = x.group.EnterQuick(ctx, kind)
	}
	var f *p2p.Future
	if q == nil {
		if f = x.group.Enter(ctx, kind, false); f.Pending() {
			x.Start(f, c)
		}
	} else if f = x.doQuickly(ctx, q, c); f == nil {
		return nil
	}
	_, err := f.Finish()
	return err
}

// doQuickly returns nil if the call is over, and otherwise the Future that carries it on.
func (x *Executor) doQuickly(ctx context.Context, q *p2p.Quick, c *Call) *p2p.Future {
	how := x.pick(c)
	s := &how.script
	if !s.written {
		x.writeScript(how, c)
	}
	if len(s.lines) == 0 {
		f := q.Continue(ctx)
		x.Start(f, c)
		return f
	}
	var scratch span.Span
	if s.scratch > 0 {
		scratch, _ = x.scratch.get(s.scratch, nil) // only a GPU's can fail
	}
	seq := q.Begin(&c.Sig)
	if done := x.play(q, s, &c.Sig, &bases{Src: c.Src.Host, Dst: c.Dst.Host, Scratch: scratch.Host}); done < len(s.lines) {
		f, r := q.Continue(ctx), x.runs.Get()
		r.prepare(x, f, c, how.prepared, seq)
		r.gpu, r.buffers[Scratch] = nil, scratch
		x.running++
		r.resume(how.sequence[:done], how.sequence[done:])
		return f
	}
	x.scratch.put(scratch)
	x.group.End()
	q.Finish(c.Bytes)
	return nil
}

// play returns how many lines it has done.
func (x *Executor) play(q *p2p.Quick, s *script, sig *call.Signature, b *bases) int {
	for i := range s.lines {
		l, ok := &s.lines[i], true
		switch n := l.nbytes; l.Action {
		case Send:
			ok = q.Send(l.Peer, l.Tag, b.at(s.inputs[l.in], n))
		case Recv:
			ok = q.Recv(l.Peer, l.Tag, b.at(l.out, n), nil)
		case RecvReduce:
			ok = q.Recv(l.Peer, l.Tag, b.at(l.out, n), b.at(s.inputs[l.in], n))
		case Copy:
			reduce.Copy(b.at(l.out, n), b.at(s.inputs[l.in], n))
		case Fold:
			for _, in := range s.inputs[l.in:][:len(l.In)] {
				x.parts = append(x.parts, b.at(in, n))
			}
			x.foldParts(l.Step, sig, b.at(l.out, n))
		}
		if !ok {
			return i
		}
	}
	return len(s.lines)
}

// foldParts does a Fold on the host, of the inputs in x.parts, which it empties.
func (x *Executor) foldParts(step *Step, sig *call.Signature, out []byte) {
	if len(out) > 0 {
		reduce.Fold(sig.Type, sig.Op, out, x.parts, x.divisor(step))
	}
	clear(x.parts)
	x.parts = x.parts[:0]
}

func (x *Executor) divisor(step *Step) int {
	if step.Divide {
		return x.group.Size()
	}
	return 1
}

// resume runs what is left of a call of one slice.
func (r *run) resume(done, left []int) {
	steps := r.plan.Steps
	r.lanes[0], r.nextSlice = lane{}, 1
	for _, j := range left {
		r.waits[j] = int32(steps[j].Waits)
	}
	for _, j := range done {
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
