package nccl

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/goccl/goccl/comm"
)

// Queue puts the calls of a group on their streams, from the calling thread. If one has
// a bad argument, none is queued and the communicators stay usable.
func (l *Library) Queue(calls []Call) error {
	steps := slices.Grow(make([]step, 0, 1), len(calls)) // a lone call stays off the heap
	for i := range calls {
		s, err := l.check(&calls[i])
		if err != nil {
			return err
		}
		if s.Count > 0 { // in NCCL an empty call has no counterpart on other ranks
			steps = append(steps, s)
		}
	}
	// Communicators may share a stream, on which each holds up the next. So all ranks take them in one order.
	slices.SortStableFunc(steps, func(a, b step) int {
		return cmp.Or(strings.Compare(a.comm.name, b.comm.name), cmp.Compare(a.Comm, b.Comm))
	})
	for len(steps) > 0 {
		c, n := steps[0].comm, 1
		for n < len(steps) && steps[n].comm == c {
			n++
		}
		if err := c.queue(steps[:n]); err != nil {
			return err
		}
		steps = steps[n:]
	}
	return nil
}

// queue puts all the steps on the stream of the first. That waits for the others' streams, and they for it.
func (c *Comm) queue(steps []step) error {
	c.queueing.Lock()
	defer c.queueing.Unlock()
	if c.closed {
		return usagef("the communicator has been destroyed or aborted")
	}
	stream := steps[0].Stream
	var others []uintptr
	for i := range steps {
		if s := steps[i].Stream; s != stream && !slices.Contains(others, s) {
			others = append(others, s)
		}
	}
	for _, other := range others {
		if err := c.order(other, stream); err != nil {
			return err
		}
	}
	err := c.stage(steps, stream)
	if err == nil {
		err = c.start(steps, stream)
	}
	err = cmp.Or(err, c.scratch.release(stream))
	for _, other := range others {
		err = cmp.Or(err, c.order(stream, other))
	}
	return err
}

// order makes the stream then wait for what is queued on first.
func (c *Comm) order(first, then uintptr) (err error) {
	if c.joint == nil {
		if c.joint, err = c.gpu.NewEvent(); err != nil {
			return err
		}
	}
	if err := c.joint.Record(first); err != nil {
		return err
	}
	return c.joint.Await(then)
}

func (c *Comm) stage(steps []step, stream uintptr) error {
	const alignment = 256
	room := func(s *step) int {
		if s.staging != intoScratch {
			return 0
		}
		return (bytesIn(s.src) + alignment - 1) &^ (alignment - 1)
	}
	total := 0
	for i := range steps {
		total += room(&steps[i])
	}
	scratch, err := c.borrow(stream, total)
	for i := 0; i < len(steps) && err == nil; i++ {
		switch s := &steps[i]; s.staging {
		case intoRecv:
			err = s.stage(stream, s.Recv)
		case intoScratch:
			err = s.stage(stream, scratch)
			scratch += uintptr(room(s))
		}
	}
	return err
}

func (c *Comm) start(steps []step, stream uintptr) error {
	if c.view == nil || c.viewed != stream {
		c.view, c.viewed = c.data.OnStream(stream), stream
	}
	r := startAll(c.view, steps)
	if !isOver(r) {
		if slices.ContainsFunc(steps, step.fills) {
			c.lastFill.Store(r)
		}
		c.last.Store(r)
		return nil
	}
	c.unwatched.Store(true) // it was captured or refused, or else very quick
	if err := r.Wait(); err != nil || c.captured.Load() {
		return err
	}
	gone, err := c.gpu.Capture(stream)
	c.captured.Store(gone != nil)
	return err
}

func startAll(view *comm.Comm, steps []step) *comm.Request {
	ctx := context.Background() // closing the Comm ends its calls
	if len(steps) == 1 {
		return steps[0].start(ctx, view)
	}
	return view.StartGroup(ctx, func(g *comm.Comm) error {
		for i := range steps {
			if err := steps[i].start(ctx, g).Wait(); err != nil { // which only checks the arguments
				return err
			}
		}
		return nil
	})
}
