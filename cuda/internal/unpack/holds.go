package unpack

import (
	"errors"

	"github.com/goccl/goccl/internal/device"
)

var errHeldNIC = errors.New("this GPU cannot take what a NIC wrote while calls are queued on its streams: set GOCCL_DEVMEM=off")

// Reserve implements device.Holder.
func (q *Queue) Reserve(placement device.Placement) device.Hold {
	q.Rest()
	return q.holder.reserve(placement)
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
		return nil
	}
	return q.holder.news.Pop()
}
