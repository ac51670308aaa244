package unpack

import (
	"errors"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
)

var errHeldNIC = errors.New("this GPU cannot take what a NIC wrote while calls are queued on its streams: set GOCCL_DEVMEM=off")

// Reserve implements device.Holder.
func (q *Queue) Reserve() device.Hold {
	q.Rest()
	return q.holder.reserve()
}

// Settled implements device.Holder.
func (q *Queue) Settled() bool {
	for _, w := range q.workers {
		if p := w.counts(); w != worker(q.holder) && p.finished != p.added {
			return q.err != nil
		}
	}
	return true
}

// Holding implements device.Holder.
func (q *Queue) Holding() bool { return q.err == nil && q.holder.active() }

// Arrival implements device.Holder.
func (q *Queue) Arrival() device.Hold {
	if q.holder.news.Len() == 0 {
		return 0
	}
	return q.holder.news.Pop()
}

// Release implements device.Holder.
func (q *Queue) Release(n device.Hold) {
	if q.err == nil { // a failure has released them all
		q.holder.release(n)
	}
}

// Dropped implements device.Holder.
func (q *Queue) Dropped(n device.Hold) bool { return q.holder.dropped(n) }

// Forget implements device.Holder.
func (q *Queue) Forget(n device.Hold, placement device.Placement) { q.holder.forget(n, placement) }

// Launch puts a hold on s, or into the graph that captures s. It is safe from any goroutine.
func (q *Queue) Launch(t *driver.Thread, n device.Hold, s driver.Stream, captured bool) (device.Placement, error) {
	if captured {
		capture, err := t.Capture(s)
		if err != nil {
			return device.Nowhere, err
		}
		if err := t.FlagEnd(capture.Graph, unsafe.Pointer(&q.holder.orders[n].dropped)); err != nil {
			return device.InGraph, err // the flag may yet be set
		}
		return device.InGraph, q.holder.launch(t, n, residentBlocks, s)
	}
	if q.holder.gates.used {
		return q.holder.launchGated(t, n, s)
	}
	if err := q.holder.launch(t, n, residentBlocks, s); err != nil {
		return device.Nowhere, err
	}
	return device.OnStream, nil
}
