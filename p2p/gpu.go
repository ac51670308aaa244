package p2p

import (
	"fmt"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
)

// retryBatch bounds the stalled requests that one round looks at, so that the cost of a
// round does not grow with their number.
const retryBatch = 64

// A gpuWaiter is something that goes on once the GPU has done some work.
type gpuWaiter interface{ gpuDone() }

type gpuWait struct {
	ticket device.Ticket
	waiter gpuWaiter
}

// linkGPU is link.Config.GPU.
func (e *localEngine) linkGPU() link.GPU {
	if e.gpu == nil {
		return nil
	}
	return e.gpu
}

func (r *request) gateOpen() bool {
	return r.gate == nil || !r.gate.Shut() || r.run.ch.e.gpu.Passes(r.gate)
}

// stall has r retried in the coming rounds. One that waits for a Hold is left alone until that
// arrives, since thousands may be queued behind the one whose turn it is.
func (e *localEngine) stall(r *request) {
	if f := r.run.future; f != nil && f.batch != nil && !f.batch.arrived {
		f.batch.early.Push(&r.queue, r)
	} else {
		e.stalled.Push(&r.queue, r)
	}
}

func (e *localEngine) gpuBusy() bool {
	return e.gpu != nil && (e.gpu.Pending() || e.stalled.Len() > 0 || e.gpuWaits.Len() > 0 || e.landed.Len() > 0)
}

func (e *localEngine) pollGPU() bool {
	e.crew.SetUrgent(e.gpu.TakesTurns()) // a turn has little work queued ahead
	if e.landed.Len() > 0 {
		e.finishLanded()
	}
	moved, err := e.gpu.Poll()
	if err != nil {
		e.failGPU(err)
	}
	if e.batches > 0 || len(e.rows) > 0 {
		moved = e.pollHolds() || moved
	}
	for e.gpuWaits.Len() > 0 && e.gpu.Done(e.gpuWaits.At(0).ticket) {
		e.gpuWaits.Pop().waiter.gpuDone()
		moved = true
	}
	for left := min(e.stalled.Len(), retryBatch); left > 0 && e.stalled.Len() > 0; left-- {
		r := e.stalled.First()
		r.queue.Remove()
		if r.retry() {
			moved = true
		} else {
			e.stall(r)
		}
	}
	return moved
}

// failGPU fails every channel that has work in flight, since any of it may be incomplete.
func (e *localEngine) failGPU(cause error) {
	for _, ch := range e.channels {
		if ch.runs.Len() > 0 || ch.streams.captured.Len() > 0 || ch.streams.row.hold != nil {
			ch.giveUp(cause, fmt.Sprintf("failed: %v", cause))
		}
	}
	for _, pr := range e.pairs() {
		pr.failGPU(cause)
	}
}

// retry reports whether r got past what stalled it.
func (r *request) retry() bool {
	switch a := r.held; {
	case r.send:
		if !r.announce() {
			return false
		}
		r.unblock()
	case a != nil:
		if !r.take(&a.header, a.payload) {
			return false
		}
		r.held = nil
		a.recycle()
	case r.run.ch.pair != nil:
		return r.run.ch.pair.retryStart(r.run)
	default:
		return r.run.retrySetup()
	}
	return true
}
