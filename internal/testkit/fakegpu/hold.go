package fakegpu

import (
	"errors"
	"slices"
	"sync"

	"github.com/goccl/goccl/internal/device"
)

// holder implements device.Holder. Unlike the rest of a queue it has a lock, which stands
// for the pinned memory that kernels share with the host.
type holder struct {
	mu       sync.Mutex
	changed  *sync.Cond
	reserved int     // and not forgotten
	arrivals []*hold // that Poll has not seen
	news     []*hold // the arrivals that it has
	present  int     // of those, the ones that are not released

	own bool // the queue's own Hold has come to do work, and stays until a Poll finds none
}

// hold implements device.Hold.
type hold struct {
	q         *queue
	placement device.Placement
	graph     *Graph
	launching bool
	seen      bool // by Poll, in its present turn
	forgotten bool

	launched, entered, left, released int // turns
}

func (q *queue) Reserve(placement device.Placement) device.Hold {
	if !q.opts.Holds {
		panic("fakegpu: the queue was made without Holds")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.changed == nil {
		q.changed = sync.NewCond(&q.mu)
	}
	if q.reserved == device.MaxHolds-1 {
		return nil
	}
	q.reserved++
	q.gpu.holds.Add(1)
	return &hold{q: q, placement: placement}
}

func (q *queue) Settled() bool {
	return !slices.ContainsFunc(q.tasks, func(t task) bool { return !t.held })
}

func (q *queue) Holding() bool { return (q.reserved > 0 || q.own) && q.err == nil }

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
	for _, h := range q.arrivals {
		h.seen, q.news = true, append(q.news, h)
		q.present++
	}
	q.arrivals = q.arrivals[:0]
	return q.present > 0
}

func (q *queue) Arrival() device.Hold {
	if len(q.news) == 0 {
		return nil
	}
	h := q.news[0]
	q.news = q.news[1:]
	return h
}

func (h *hold) Release() {
	h.q.mu.Lock()
	defer h.q.mu.Unlock()
	if h.forgotten || h.placement == device.InGraph && !h.seen {
		panic("fakegpu: a Hold was released that is forgotten, or in a graph and has not arrived")
	}
	h.released++
	h.endTurn()
}

func (h *hold) endTurn() {
	q := h.q
	if h.seen {
		q.present--
	}
	h.seen = false
	same := func(other *hold) bool { return other == h }
	q.arrivals, q.news = slices.DeleteFunc(q.arrivals, same), slices.DeleteFunc(q.news, same)
	q.changed.Broadcast()
}

func (h *hold) Dropped() bool {
	h.q.mu.Lock()
	defer h.q.mu.Unlock()
	return h.graph != nil && h.graph.users.Load() == 0
}

func (h *hold) Forget() {
	q := h.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if h.forgotten || h.launching {
		panic("fakegpu: a Hold was forgotten twice, or during a launch")
	}
	h.forgotten = true
	h.endTurn()
	q.reserved--
	q.gpu.holds.Add(-1)
}

// stay is the kernel of a Hold. It first waits for so many earlier turns.
func (h *hold) stay(earlier int) {
	q := h.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for h.left < earlier {
		q.changed.Wait()
	}
	h.entered++
	turn := h.entered
	held := func() bool { return !h.forgotten && h.released < turn }
	if held() {
		q.arrivals = append(q.arrivals, h)
	}
	for held() {
		q.changed.Wait()
	}
	h.left++
	q.changed.Broadcast()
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

func (c *context) Launch(l device.Launch) (device.Event, error) {
	h := l.Hold.(*hold)
	h.setLaunching(true)
	defer h.setLaunching(false)
	c.gpu.mayBlock()
	s, err := c.stream(l.Stream)
	if err != nil {
		return nil, err
	}
	graph := s.capturing()
	if (graph != nil) != (h.placement == device.InGraph) {
		return nil, errors.New("fakegpu: a Hold was launched against its Placement")
	}
	for _, after := range l.After {
		e := *after.(*event)
		if e.graph != graph {
			return nil, errors.New("fakegpu: a stream waits for an event of another capture")
		}
		if graph == nil { // a Graph runs its work in order anyway
			s.Enqueue(e.await)
		}
	}
	h.q.mu.Lock()
	earlier := h.launched
	h.graph = graph
	h.launched++
	h.q.mu.Unlock()
	s.Enqueue(func() { h.stay(earlier) })
	c.gpu.mayBlock() // a launch can take several driver calls
	if graph == nil {
		return nil, nil
	}
	return c.mark(s), nil
}

func (h *hold) setLaunching(launching bool) {
	h.q.mu.Lock()
	defer h.q.mu.Unlock()
	if h.forgotten || h.launching == launching {
		panic("fakegpu: a Hold was launched that is forgotten, or by two goroutines at once")
	}
	h.launching = launching
}
