package unpack

import (
	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/span"
)

const (
	// maxCopies bounds the copies in flight, to stay below the number at which
	// the driver makes its caller wait.
	maxCopies = 256
	// maxMarks bounds the submissions in flight.
	maxMarks = 16
)

// A run is contiguous in both its source and its destination.
type run struct {
	dst, src uintptr
	len      int
}

// A mark is an event behind a submission.
type mark struct {
	event driver.Event
	end   uint64
}

// A copier serves plain Moves with one driver copy per run.
type copier struct {
	progress
	stream   driver.Stream
	runs     []run // added and not submitted
	inFlight fifo.Queue[mark]
	spare    []driver.Event
	pinStart func(addr uintptr) uintptr
}

func newCopier(t *driver.Thread, res *resources, pinStart func(uintptr) uintptr) *copier {
	c := &copier{stream: res.stream(t), runs: make([]run, 0, maxCopies), pinStart: pinStart}
	for range maxMarks {
		c.spare = append(c.spare, res.event(t))
	}
	return c
}

// add takes m, or reports that there is no room.
func (c *copier) add(m *device.Move) bool {
	if n := len(c.runs); n > 0 {
		last := &c.runs[n-1]
		if last.dst+uintptr(last.len) == m.Dst && last.src+uintptr(last.len) == m.Src && c.sameAllocation(m) {
			last.len += m.Len
			return true
		}
	}
	if c.added-c.finished == maxCopies {
		return false
	}
	c.runs = append(c.runs, run{m.Dst, m.Src, m.Len})
	c.added++
	return true
}

// sameAllocation reports whether neither end of m can start an allocation or a
// pinned range. Two of them may touch, and a driver copy must stay within one.
func (c *copier) sameAllocation(m *device.Move) bool {
	for _, addr := range [...]uintptr{m.Dst, m.Src} {
		if a, err := driver.AllocationAt(addr); err != nil || a.Start == addr || c.pinStart(addr) == addr {
			return false
		}
	}
	return true
}

func (c *copier) reap(ctx driver.Context) error {
	return ctx.Do(func(t *driver.Thread) error {
		for c.inFlight.Len() > 0 {
			m := c.inFlight.At(0)
			if passed, err := t.Passed(m.event); !passed {
				return err
			}
			c.finished, c.spare = m.end, append(c.spare, m.event)
			c.inFlight.Drop()
		}
		return nil
	})
}

func (c *copier) submit(ctx driver.Context) error {
	if len(c.runs) == 0 || len(c.spare) == 0 {
		return nil
	}
	runs, event := c.runs, c.spare[len(c.spare)-1]
	c.runs, c.spare, c.submitted = c.runs[:0], c.spare[:len(c.spare)-1], c.added
	c.inFlight.Push(mark{event, c.added})
	return ctx.Do(func(t *driver.Thread) error {
		for _, r := range runs {
			if err := t.Copy(span.Span{Addr: r.dst}, span.Span{Addr: r.src, Len: r.len}, c.stream); err != nil {
				return err
			}
		}
		return t.Record(event, c.stream)
	})
}
