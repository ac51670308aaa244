package cuda

import (
	"cmp"
	"sync"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
)

// An eventPool recycles a context's events. Its lock is held whenever one is
// used, so that none is destroyed meanwhile.
type eventPool struct {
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
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	if c.closed.Load() {
		return errClosed
	}
	return c.gpu.ctx.Do(f)
}

func (c *context) Record(stream uintptr) (recorded device.Event, err error) {
	p := &c.events
	err = c.withEvents(func(t *driver.Thread) error {
		if len(p.idle) == 0 {
			handle, err := t.NewEvent()
			if err != nil {
				return err
			}
			e := &event{c, handle}
			p.all, p.idle = append(p.all, e), append(p.idle, e)
		}
		e := p.idle[len(p.idle)-1]
		if err := t.Record(e.handle, driver.Stream(stream)); err != nil {
			return blameStream(stream, err)
		}
		recorded, p.idle = e, p.idle[:len(p.idle)-1]
		return nil
	})
	return recorded, wrap("mark a buffer's stream", err)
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
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.all {
		err = cmp.Or(err, t.DestroyEvent(e.handle))
	}
	return err
}
