package collectives

import (
	"slices"

	"github.com/goccl/goccl/internal/span"
)

// A small blocking call takes its plan's steps one at a time, on p2p's quick path.
// If a step cannot go that way, the rest of the plan runs as usual.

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

func (r *run) isQuick() bool {
	return r.sequence != nil && r.slices == 1 && r.gpu == nil && r.err == nil && r.future.Quick(r.longest)
}

// runQuickly reports whether the run is over. If not, Requests are carrying it on.
func (r *run) runQuickly() bool {
	r.lanes[0], r.nextSlice = lane{}, 1
	for n, j := range r.sequence {
		if !r.tryStep(&r.plan.Steps[j]) {
			r.resume(r.sequence[:n], r.sequence[n:])
			return false
		}
	}
	return true
}

func (r *run) tryStep(step *Step) bool {
	if step.Action >= Copy {
		r.computeOnHost(step, 0)
		return true
	}
	_, nbytes, _ := r.extent(step, 0)
	name := r.future.Envelope()
	name.Peer, name.Tag, name.Seq, name.User = step.Peer, step.Tag, r.seq, false
	r.sign(&name.Sig, nbytes)
	var in span.Span
	if step.Action != Recv {
		in = r.locate(step.In[0], 0, 0, nbytes)
	}
	if step.Action == Send {
		return r.future.TrySend(in)
	}
	return r.future.TryRecv(r.locate(step.Out, 0, 0, nbytes), in)
}

func (r *run) resume(done, left []int) {
	steps := r.plan.Steps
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
