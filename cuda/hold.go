package cuda

import (
	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/cuda/internal/unpack"
	"github.com/goccl/goccl/internal/device"
)

func (c *context) Capture(stream uintptr) (id uint64, err error) {
	err = c.enter(false, func(t *driver.Thread) error {
		capture, err := t.Capture(driver.Stream(stream))
		id = capture.ID
		return blameStream(stream, err)
	})
	return id, wrap("look at a stream", err)
}

func (c *context) Launch(l device.Launch) (placement device.Placement, behind device.Event, err error) {
	stream := driver.Stream(l.Stream)
	err = c.enter(l.Captured, func(t *driver.Thread) (err error) {
		var id driver.StreamID
		if !l.Captured {
			if id, err = t.ID(stream); err != nil {
				return err
			}
		}
		for _, after := range l.After {
			if e := after.(*event); id == 0 || e.stream != id { // a stream keeps its own order
				if err := t.Await(stream, e.handle); err != nil {
					return err
				}
			}
		}
		if placement, err = l.Queue.(*unpack.Queue).Launch(t, l.Hold, stream, l.Captured); err == nil {
			behind, err = c.record(t, l.Stream, id)
		}
		return err
	})
	return placement, behind, wrap("queue a call", blameStream(l.Stream, err))
}
