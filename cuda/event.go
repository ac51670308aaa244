package cuda

import (
	"cmp"
	"errors"
	"sync"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
)

// An eventPool recycles a context's events.
type eventPool struct {
	// inUse is shared while an event or a stream is used, so that nothing is destroyed meanwhile.
	inUse sync.RWMutex
	// mu is never held across a driver call, since progress takes it.
	mu        sync.Mutex
	all, idle []*event
}

// event implements device.Event.
type event struct {
	owner  *context
	handle driver.Event
}

// withEvents is like do, but never waits behind an allocation.
func (c *context) withEvents(f func(*driver.Thread) error) error {
	return c.whileOpen(func() error { return c.gpu.ctx.Do(f) })
}

func (c *context) whileOpen(f func() error) error {
	c.events.inUse.RLock()
	defer c.events.inUse.RUnlock()
	if c.closed.Load() {
		return errClosed
	}
	return f()
}

func (c *context) Record(stream uintptr) (recorded device.Event, err error) {
	err = c.withEvents(func(t *driver.Thread) (err error) {
		if err = checkStream(t, stream); err == nil {
			recorded, err = c.record(t, stream)
		}
		return err
	})
	return recorded, wrap("mark a buffer's stream", err)
}

func (c *context) record(t *driver.Thread, stream uintptr) (device.Event, error) {
	e := c.events.take()
	if e == nil {
		handle, err := t.NewEvent()
		if err != nil {
			return nil, err
		}
		e = &event{owner: c, handle: handle}
		c.events.mu.Lock()
		c.events.all = append(c.events.all, e)
		c.events.mu.Unlock()
	}
	if err := t.Record(e.handle, driver.Stream(stream)); err != nil {
		e.Release()
		return nil, blameStream(stream, err)
	}
	return e, nil
}

func (p *eventPool) take() (e *event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		e, p.idle = p.idle[last], p.idle[:last]
	}
	return e
}

// checkStream says why the host cannot wait for the work on a buffer's stream.
func checkStream(t *driver.Thread, stream uintptr) error {
	capturing, err := t.Capturing(driver.Stream(stream))
	if capturing {
		return fault.Invalidf("stream %#x is being captured into a graph, or waits for one that is: only a call on Comm.OnStream of it can be captured", stream)
	}
	return blameStream(stream, err)
}

func blameStream(stream uintptr, err error) error {
	if errors.Is(err, driver.ErrInvalidHandle) {
		return fault.Invalidf("%#x is not a stream of this GPU's primary context: %w", stream, err)
	}
	return err
}

func (e *event) Done() (done bool, err error) {
	err = e.owner.withEvents(func(t *driver.Thread) (err error) {
		done, err = t.Passed(e.handle)
		return err
	})
	return done, wrap("wait for a buffer's stream", err)
}

func (e *event) Release() {
	p := &e.owner.events
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, e)
}

func (p *eventPool) destroy(t *driver.Thread) (err error) {
	p.inUse.Lock()
	defer p.inUse.Unlock()
	for _, e := range p.all {
		err = cmp.Or(err, t.DestroyEvent(e.handle))
	}
	return err
}
