package stage

import (
	"cmp"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/link"
)

// Reserve is device.Holder.Reserve, and counts as movement in the next Poll.
func (s *Stager) Reserve(placement device.Placement) device.Hold {
	s.reserved = true
	return s.queue.Reserve(placement)
}

// Arrival is device.Holder.Arrival.
func (s *Stager) Arrival() device.Hold { return s.queue.Arrival() }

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
