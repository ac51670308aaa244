package stage

import (
	"math"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
)

// Processes that share a GPU take turns on it, and a turn can find tens of megabytes waiting to cross
// the PCIe link. The GPU takes its work in order. In the order in which it fell due, most of it would
// use one direction of the link at a time, and sends would wait behind all that has arrived. So
// little is queued ahead, and the two directions are added alternately.

const (
	// maxAhead is about how many bytes are queued to cross the link. They last 200 µs or more.
	maxAhead = 16 << 20
	// firstPieces is how many are copied out while no link has anything to carry. More would
	// share the PCIe link with them, and keep the sockets idle for longer.
	firstPieces = 2
)

// TakesTurns reports whether copies between the GPU and the host wait for this process's turn on
// the GPU. Those of Holds do, which have no copy engine.
func (s *Stager) TakesTurns() bool { return s.shared && s.queue.Holding() }

// crossings counts the bytes that are queued to cross the link in turns.
type crossings struct {
	queued   fifo.Queue[crossing] // at most one for each slot
	bytes    int
	outbound int // of those, the copies out since the last Poll
}

type crossing struct {
	ticket device.Ticket
	bytes  int
}

// noteCrossing counts work that has just been queued, if there was any.
func (s *Stager) noteCrossing(ticket device.Ticket, nbytes int) {
	if c := &s.crossings; !s.Done(ticket) {
		c.queued.Push(crossing{ticket, nbytes})
		c.bytes += nbytes
	}
}

// retire forgets those that are done.
func (c *crossings) retire(done device.Ticket) {
	for c.queued.Len() > 0 && c.queued.At(0).ticket <= done {
		c.bytes -= c.queued.Pop().bytes
	}
}

// InboundRoom returns how many bytes of the chunks that have arrived should be finished now. The
// time to ask is after the Sends and before the Poll. It may be negative.
func (s *Stager) InboundRoom() int {
	c := &s.crossings
	switch {
	case !s.TakesTurns():
		return math.MaxInt
	case c.outbound == 0:
		return maxAhead - c.bytes
	}
	// As much as has just gone out, and more if the GPU would run short of work.
	return max(c.outbound, maxAhead/2-c.bytes)
}
