package fakegpu

import (
	"errors"
	"slices"
	"sync"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
)

// holder implements device.Holder. Unlike the rest of a queue it has a lock, which stands
// for the pinned memory that kernels share with the host.
type holder struct {
	mu       sync.Mutex
	changed  *sync.Cond
	holds    map[device.Hold]*hold // reserved, and not forgotten
	last     device.Hold
	arrivals []device.Hold
	news     []device.Hold // the arrivals that Poll has seen
	present  int           // of those, the ones that are not released

	own bool // the queue's own Hold has come to do work, and stays until a Poll finds none
}

type hold struct {
	present   bool
	seen      bool // by Poll
	forgotten bool
	graph     *Graph
	launched  bool
}

func (q *queue) Reserve() device.Hold {
	if !q.opts.Holds {
		panic("fakegpu: the queue was made without Holds")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holds == nil {
		q.holds, q.changed = make(map[device.Hold]*hold), sync.NewCond(&q.mu)
	}
	if len(q.holds) == device.MaxHolds-1 {
		return 0
	}
	q.last = q.last%device.MaxHolds + 1
	for q.holds[q.last] != nil {
		q.last = q.last%device.MaxHolds + 1
	}
	q.holds[q.last] = new(hold)
	q.gpu.holds.Add(1)
	return q.last
}

func (q *queue) Settled() bool {
	return !slices.ContainsFunc(q.tasks, func(t task) bool { return !t.held })
}

func (q *queue) Holding() bool { return (len(q.holds) > 0 || q.own) && q.err == nil }

func (q *queue) setOwn(own bool) {
	switch {
	case own && !q.own:
		q.gpu.holds.Add(1)
	case q.own && !own:
		q.gpu.holds.Add(-1)
	}
	q.own = own
}

// attend takes in the arrivals, and reports whether a Hold is there to do work.
func (q *queue) attend() (present bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, n := range q.arrivals {
		if h := q.holds[n]; h != nil {
			h.seen, q.news = true, append(q.news, n)
			q.present++
		}
	}
	q.arrivals = q.arrivals[:0]
	return q.present > 0
}

func (q *queue) Arrival() (n device.Hold) {
	if len(q.news) > 0 {
		n, q.news = q.news[0], q.news[1:]
	}
	return n
}

func (q *queue) Release(n device.Hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.holds[n].seen {
		panic("fakegpu: a Hold was released before it had arrived")
	}
	q.release(q.holds[n])
}

func (q *queue) release(h *hold) {
	if h.seen {
		q.present--
	}
	h.present, h.seen = false, false
	q.changed.Broadcast()
}

func (q *queue) Dropped(n device.Hold) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	g := q.holds[n].graph
	return g != nil && g.users.Load() == 0
}

func (q *queue) Forget(n device.Hold, placement device.Placement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	h := q.holds[n]
	if h.launched != (placement != device.Nowhere) || (h.graph != nil) != (placement == device.InGraph) {
		panic("fakegpu: a Hold was forgotten with the wrong Placement")
	}
	h.forgotten = true
	q.release(h)
	delete(q.holds, n)
	q.news = slices.DeleteFunc(q.news, func(other device.Hold) bool { return other == n })
	q.gpu.holds.Add(-1)
}

// stay is the kernel of a Hold.
func (q *queue) stay(n device.Hold, h *hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if h.forgotten {
		return
	}
	h.present, q.arrivals = true, append(q.arrivals, n)
	for h.present {
		q.changed.Wait()
	}
}

func (c *context) Capture(stream uintptr) (uint64, error) {
	s, err := c.stream(stream)
	if err != nil {
		return 0, err
	}
	if g := s.capturing(); g != nil {
		return g.id, nil
	}
	return 0, nil
}

func (c *context) Launch(l device.Launch) (device.Placement, device.Event, error) {
	c.gpu.mayBlock()
	s, err := c.stream(l.Stream)
	if err != nil {
		return device.Nowhere, nil, err
	}
	graph := s.capturing()
	for _, after := range l.After {
		e := *after.(*event)
		if e.graph != graph {
			return device.Nowhere, nil, errors.New("fakegpu: a stream waits for an event of another capture")
		}
		if graph == nil { // a Graph runs its work in order anyway
			s.Enqueue(e.await)
		}
	}
	q := l.Queue.(*queue)
	q.mu.Lock()
	h := q.holds[l.Hold]
	if h != nil {
		h.graph, h.launched = graph, true
	}
	q.mu.Unlock()
	if h == nil {
		return device.Nowhere, nil, fault.Invalidf("fakegpu: Hold %d is not reserved", l.Hold)
	}
	s.Enqueue(func() { q.stay(l.Hold, h) })
	c.gpu.mayBlock() // recording the event is a driver call of its own
	if graph != nil {
		return device.InGraph, c.mark(s), nil
	}
	return device.OnStream, c.mark(s), nil
}
