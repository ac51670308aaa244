package cuda

import (
	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/cuda/internal/unpack"
	"github.com/goccl/goccl/internal/device"
)

func (c *context) Capture(stream uintptr) (id uint64, err error) {
	err = c.whileOpen(func() error {
		capture, err := c.gpu.ctx.Capture(driver.Stream(stream))
		id = capture.ID
		return blameStream(stream, err)
	})
	return id, wrap("look at a stream", err)
}

func (c *context) Launch(l device.Launch) (behind device.Event, err error) {
	stream := driver.Stream(l.Stream)
	switch hold := l.Hold.(type) {
	case *unpack.StreamHold:
		err = c.whileOpen(func() error {
			return c.gpu.ctx.DoOnStreams(func(t *driver.Thread) error {
				if err := await(t, stream, l.After); err != nil {
					return err
				}
				return hold.Launch(t, stream)
			})
		})
	case *unpack.GraphHold:
		err = c.withEvents(func(t *driver.Thread) (err error) {
			if err := await(t, stream, l.After); err != nil {
				return err
			}
			if err = hold.Launch(t, stream); err == nil {
				behind, err = c.record(t, l.Stream)
			}
			return err
		})
	}
	return behind, wrap("queue a call", blameStream(l.Stream, err))
}

func await(t *driver.Thread, stream driver.Stream, events []device.Event) error {
	for _, e := range events {
		if err := t.Await(stream, e.(*event).handle); err != nil {
			return err
		}
	}
	return nil
}
