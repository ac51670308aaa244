package collectives

import (
	"math"

	"github.com/goccl/goccl/internal/engine"
)

// A pace is how much of a call is under way at once. The segment comes out the same on
// all ranks. The rest need not, since all take slices and peers in the same order.
type pace struct {
	segment int32 // bytes, unless scratch memory asks for less
	window  int16 // slices
	peers   int16 // on other hosts, that a rank deals with at once in one slice; 0 for all
}

const (
	leastWindow, mostWindow = 2, 32

	// The most scratch memory that one running collective takes, with up to 1024 ranks.
	hostScratch = 8 << 20
	gpuScratch  = 128 << 20

	// turnaround is the µs from the end of one message until the wire carries the next
	// that waited for it: a round trip for the grant, and time for both ranks to notice.
	turnaround = 100
	// A call is this many times longer than what it may queue: along a whole chain, or at one port.
	chainSlack, portSlack = 16, 48
	// segmentsInFlight is how many a paced call aims for. A few long ones would move in
	// step, and leave the wire idle while their receiver passes them on.
	segmentsInFlight = 16
	// sparePeers keep a port busy while a peer is still at a longer block for another rank.
	sparePeers = 2
	// gpuSlices is how many a call on GPUs aims for, so that the GPU copies one while the links carry another.
	gpuSlices = 4
)

// paceOf keeps a network's queues short where they would do harm. Segments that are in
// flight together share the wire, and so arrive together. In a chain the next rank waits
// for all of them, and elsewhere some ports stand idle while others have a queue.
func (m *model) paceOf(l load, blocks int) pace {
	segment := m.segmentFor(l)
	if !m.isPaced(l) {
		return pace{segment: int32(segment), window: windowOf(m.flight / (segment * max(blocks, 2)))}
	}
	segments := m.inFlight(l) / float64(segment)
	if !l.converges {
		return pace{segment: int32(segment), window: windowOf(int(segments))}
	}
	// More peers come before more slices, so that one slow rank does not hold up the rest.
	remote := m.ranks - m.perHost
	peers := math.Floor(max(leastWindow, segments) / leastWindow)
	if l.block <= float64(segment) { // one slice
		peers = math.Ceil(max(leastWindow, m.inFlight(l)/max(l.block, 1)))
	}
	if l.uneven {
		peers += sparePeers
	}
	if peers >= remote {
		return pace{segment: int32(segment), window: windowOf(int(segments / remote))}
	}
	return pace{segment: int32(segment), window: leastWindow, peers: int16(peers)}
}

// isPaced reports whether several flows share a port of a switch, or wait for each other there.
func (m *model) isPaced(l load) bool {
	return m.hosts > 2 && (l.fill > 0 || l.converges || l.relays && m.perHost > 1)
}

// inFlight returns the bytes that a rank of a paced call has on their way at once: a small
// part of the call, and at least what keeps the wire busy.
func (m *model) inFlight(l load) float64 {
	busyWire := turnaround / m.wire
	if l.fill > 0 {
		return max(busyWire, l.block/(chainSlack*l.fill))
	}
	return max(busyWire, l.wire/portSlack) / m.perHost
}

func windowOf(slices int) int16 { return int16(min(max(slices, leastWindow), mostWindow)) }

// segmentFor returns the bytes in a segment.
func (m *model) segmentFor(l load) int {
	best := float64(m.segment)
	switch {
	case m.isPaced(l):
		best = turnaround / m.wire / leastWindow // with less, messages would cost more than their bytes
		if !l.uneven {                           // or ranks, which know different sizes, would cut differently
			best = max(best, m.inFlight(l)/segmentsInFlight)
		}
	case m.GPUs && l.fill == 0 && !l.uneven:
		best = l.block/gpuSlices - 1 // which is rounded up below
	case l.fill > 0 && m.perCore == 1:
		// This balances the cost of more messages against the wait for the first segment.
		// Where cores are the limit instead, no rank waits with nothing to do.
		best = math.Sqrt(l.block * l.messages * (m.message + m.tracked) / (l.fill * max(m.byte, m.wire)))
	}
	if best >= float64(m.segment) {
		return m.segment
	}
	return min(max(1<<lg(int(best)+1), m.leastSegment), m.segment)
}

// fit sets the pipeline of a Schedule, within the bound on scratch memory.
func (m *model) fit(b *builder, workers int) {
	b.Segment, b.Window = int(b.segment), int(b.window)
	budget := hostScratch
	if m.GPUs {
		budget = gpuScratch
	}
	if b.maxSlots > 0 {
		fits := budget / (b.Window * b.maxSlots) &^ (engine.BlockAlign - 1)
		b.Segment = min(b.Segment, max(fits, 4<<10))
	}
	if !m.GPUs && m.hosts <= 2 && b.Widest == 0 {
		b.Window = max(b.Window, min(4*workers/b.Blocks, budget/(b.Segment*b.Slots+1), mostWindow))
	}
	if m.GPUs && m.isLoopback() && b.Slots == 0 {
		b.TurnWindow = min(2*b.Window, mostWindow)
	}
}
