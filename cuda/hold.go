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

func (c *context) Launch(l device.Launch) (placement device.Placement, behind device.Event, err error) {
	stream := driver.Stream(l.Stream)
	launch := func(t *driver.Thread) (err error) {
		var id driver.StreamID // none under capture, where the program can change what a stream waits for
		if !l.Captured {
			if id, err = t.Identify(stream); err != nil {
				return err
			}
		}
		if err := await(t, stream, id, l.After); err != nil {
			return err
		}
		if placement, err = l.Queue.(*unpack.Queue).Launch(t, l.Hold, stream, l.Captured); err == nil {
			behind, err = c.record(t, l.Stream, id)
		}
		return err
	}
	if l.Captured {
		err = c.withEvents(launch)
	} else {
		err = c.whileOpen(func() error { return c.gpu.ctx.DoOnStreams(launch) })
	}
	return placement, behind, wrap("queue a call", blameStream(l.Stream, err))
}

// await has a stream wait for the events, but for those that lie on it anyway.
func await(t *driver.Thread, stream driver.Stream, id driver.StreamID, events []device.Event) error {
	for _, each := range events {
		if e := each.(*event); id == 0 || e.stream != id {
			if err := t.Await(stream, e.handle); err != nil {
				return err
			}
		}
	}
	return nil
}
