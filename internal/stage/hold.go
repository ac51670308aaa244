package stage

import (
	"cmp"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
)

// Holds returns the queue's Holds. Reserve and Place go through the Stager.
func (s *Stager) Holds() device.Holder { return s.queue }

// Reserve is device.Holder.Reserve, and counts as movement in the next Poll.
func (s *Stager) Reserve() device.Hold {
	s.reserved = true
	return s.queue.Reserve()
}

// Place launches a Hold of the Stager's queue.
func (s *Stager) Place(l device.Launch) (device.Placement, device.Event, error) {
	l.Queue = s.queue
	return s.Launch(l)
}

// Stock reports whether a call can now run without the driver. If not, later Polls see to
// it. More staging memory may come during the call, which does not depend on that.
func (s *Stager) Stock() (ready bool, err error) {
	if in, out := s.in.stock(), s.out.stock(); in && out {
		return s.queue.Settled(), s.err
	}
	return false, cmp.Or(s.err, s.in.err, s.out.err)
}

// Unblocked returns the path to take while a stream waits. One that is still being set
// up gives way to pinned memory, since the driver calls for that may wait for the stream.
func (s *Stager) Unblocked(path link.GPUPath) link.GPUPath {
	if path == link.Undecided && s.queue.Holding() {
		return link.ViaPinned
	}
	return path
}
