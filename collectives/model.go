package collectives

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/goccl/goccl/internal/call"
)

// A model estimates how long a collective takes, from the load that an algorithm puts on
// processors and wires.
//
// Its arithmetic must give the same bits on every rank, also where the compiler fuses a
// multiplication with an addition. So a product that is added to anything stands in
// float64(), which forbids that.
type model struct {
	Facts
	medium

	ranks, hosts float64
	perHost      float64 // the most ranks on one host
	perCore      float64 // ranks that take turns on one core; at least 1
	wire         float64 // µs for a host's NICs to send a byte; 0 within one host
}

// A medium is what the ranks talk through. Times are in µs. They are fitted to
// "make compare-algorithms" on 16 cores, and for a network they are estimates.
type medium struct {
	hop     float64 // for a message to arrive
	message float64 // for a rank to send one and take one
	taking  float64 // the part of that which is for taking one
	tracked float64 // more for that, outside the engine's quick path
	granted float64 // more for a call, if its messages are too long to be sent unasked
	byte    float64 // for a rank to send one and take one
	reduce  float64 // more, to reduce it
	copy    float64 // to copy one within a rank
	step    float64 // for a Copy or Fold of any length

	leastSegment, segment int // bytes
	flight                int // bytes of a call that are in flight at once
}

var (
	sharedMemory = medium{
		hop: 0.2, message: 0.5, taking: 0.5, tracked: 0.75, byte: 3.2e-4, reduce: 1e-5, copy: 1e-4, step: 0.05,
		leastSegment: 16 << 10, segment: 256 << 10, flight: 1 << 20,
	}
	loopback = medium{
		hop: 1.5, message: 8, taking: 0.2, tracked: 2, granted: 40, byte: 6e-4, reduce: 5e-5, copy: 6e-5, step: 0.05,
		leastSegment: 32 << 10, segment: 512 << 10, flight: 2 << 20,
	}
	// The least segment is too long to be sent unasked, which would use only one connection.
	network = medium{
		hop: 15, message: 8, taking: 0.2, tracked: 2, byte: 1e-4, reduce: 5e-5, copy: 6e-5, step: 0.05,
		leastSegment: 68 << 10, segment: 512 << 10, flight: 16 << 20,
	}
)

const (
	// What is taken for a fact that is unknown.
	usualGbps  = 10
	usualCache = 1 << 20

	// unasked is the longest message that is sent before its receiver calls for it.
	unasked = 64 << 10
	// coresForWorkers is how many a rank without a GPU needs to have any.
	coresForWorkers = 3
	// contextSwitch is the µs that it takes to hand a core to another rank.
	contextSwitch = 2
	// manyPeers is what a byte costs more if a host's wire, a GPU or a core serves many at once.
	manyPeers = 1.15
	// crowdedBlock is the block above which that also holds for ranks that share cores.
	crowdedBlock = 128 << 10
	// overlap is the part of its start-up that counts for a call whose data flows one
	// way. The rest overlaps the next call, as when a program broadcasts many tensors.
	overlap = 0.4
)

func newModel(f Facts) model {
	f.Gbps, f.Cache = cmp.Or(f.Gbps, usualGbps), cmp.Or(f.Cache, usualCache)
	m := model{Facts: f, medium: sharedMemory, ranks: float64(f.size()), hosts: float64(len(f.Hosts))}
	for _, ranks := range f.Hosts {
		m.perHost = max(m.perHost, float64(len(ranks)))
	}
	m.perCore = max(1, 1/cmp.Or(f.Cores, 1))
	switch {
	case len(f.Hosts) > 1:
		m.medium, m.wire = network, 8e-3/f.Gbps
	case f.Sockets:
		m.medium = loopback
	case f.Cores >= coresForWorkers:
		m.leastSegment = 2 * unasked // workers copy only what has been granted
	}
	if f.GPUs {
		m.useGPUs()
	}
	return m
}

// useGPUs allows for the launch that each step needs, and for the GPU's faster memory.
func (m *model) useGPUs() {
	m.hop, m.step, m.reduce, m.copy = m.hop+15, 4, 1e-7, 1e-6
	m.leastSegment, m.segment, m.flight = 512<<10, 4<<20, 64<<20
	if len(m.Hosts) == 1 && !m.Sockets {
		m.byte, m.reduce = 2e-6, 1e-6
		m.leastSegment, m.segment, m.flight = 16<<20, 16<<20, 256<<20
	}
}

// A load is what one call by one algorithm takes.
type load struct {
	hops float64 // messages in a row, of which each waits for the last

	// Of the busiest rank.
	messages, steps       float64 // in a slice; steps are Copies and Folds
	sent, reduced, copied float64 // bytes in all
	// idle is the part of that work which the average rank does not have.
	idle float64

	wire float64 // bytes through the busiest host's NICs, one way

	block   float64 // bytes that are cut into segments; 0 if the schedule is whole
	longest float64 // of a whole schedule's messages
	// fill counts the sends that the first segment waits for before all ranks have work.
	fill float64
	// oneWay is set if the first rank hears from nobody, and so can run ahead.
	oneWay bool
	// converges is set if a rank has a block from or for every other, and relays none.
	converges bool
	// uneven is set if ranks know different sizes.
	uneven bool
	// manyPeers is set if a rank sends to several peers at once.
	manyPeers bool
	// relays is set if ranks pass many blocks on, which the quick path cannot do.
	relays bool
}

// passes completes the load of one pass, which collects or spreads every rank's block.
func (m *model) passes(kind call.Kind, nbytes float64, l load) load {
	l.sent = m.others(nbytes)
	if kind.Reduces() {
		l.reduced = l.sent
	}
	if kind == call.AllReduce {
		l.hops, l.messages, l.sent, l.wire = 2*l.hops, 2*l.messages, 2*l.sent, 2*l.wire
	}
	return l
}

// flow returns the load of one block that flows along a tree, in which the busiest rank
// has so many children, and so many of its hops must be made before the last rank has work.
func (m *model) flow(kind call.Kind, nbytes, children, hops, fill float64) load {
	l := load{hops: hops, fill: fill, wire: children * nbytes, block: nbytes, oneWay: true}
	if kind.Reduces() {
		l.messages, l.reduced = float64(children*m.taking), l.wire
		if hops > 1 { // it passes the result on
			l.messages += 1 - m.taking
		}
		l.messages, l.sent = max(l.messages, 1), (children+1)/2*nbytes
	} else {
		l.messages = (children + 1) / 2 // it takes one, and sending is half of a message's cost
		l.sent = l.messages * nbytes
	}
	l.idle = 1 - m.others(1)/max(l.messages, 1)
	return l
}

// others returns the part of nbytes that is in other ranks' blocks.
func (m *model) others(nbytes float64) float64 { return nbytes * (m.ranks - 1) / m.ranks }

// fromAll returns the load on a host's wire if each of its ranks sends nbytes to other hosts.
func (m *model) fromAll(nbytes float64) float64 { return nbytes * m.perHost * manyPeers }

// rounds returns lg P.
func (m *model) rounds() float64 { return float64(lg(int(m.ranks))) }

// time returns the µs that a load takes.
func (m *model) time(l load) float64 {
	segment := min(l.block, float64(m.segmentFor(l)))
	slices, message := 1.0, m.message
	if l.block > segment {
		slices = math.Ceil(l.block / segment)
	}
	if l.relays || slices > 1 {
		message += m.tracked
	}
	// Peers compete for staging memory, or for the cache.
	if l.manyPeers && (m.GPUs || m.isLoopback() && (m.perCore == 1 || l.block > crowdedBlock)) {
		l.sent *= manyPeers
	}
	work := dot(slices*l.messages, message, slices*l.steps, m.step, l.sent, m.byte, l.reduced, m.reduce, l.copied, m.copy)
	// Later grants travel ahead of their data. Where cores are short, another rank uses half of the wait.
	if max(segment, l.longest) > unasked {
		work += m.granted / min(m.perCore, 2)
	}
	work *= max(1, m.perCore*(1-l.idle))
	wire := float64(l.wire * m.wire)

	weight, switches := 1.0, l.hops*(m.perCore-1)
	// A segment that is too long to be sent unasked waits for its receiver's turn on a shared core.
	if l.oneWay && (m.perCore == 1 || segment < float64(network.leastSegment)) {
		weight, switches = overlap, 0 // a rank does many such calls in one turn on its core
	}
	start := dot(l.hops, m.hop, switches, contextSwitch, l.fill, message, l.fill*segment, max(m.byte, m.wire))
	// Processors and wires work at the same time, though never perfectly.
	return dot(start, weight, max(work, wire), 1, min(work, wire), 0.25)
}

// dot returns the sum of the products of each pair.
func dot(pairs ...float64) (sum float64) {
	for i := 0; i < len(pairs); i += 2 {
		sum += float64(pairs[i] * pairs[i+1])
	}
	return sum
}

// choose picks the algorithm and the pace for a collective over nbytes in all.
func (m *model) choose(kind call.Kind, nbytes int) (Algorithm, pace) {
	var best *method
	least := math.Inf(1)
	inRankOrder := kind.Reduces() && (m.Reproducible || m.shares(kind, nbytes))
	for _, candidate := range methods[kind] {
		if candidate.limit > 0 && nbytes > candidate.limit || inRankOrder && !candidate.algorithm.inRankOrder() {
			continue
		}
		if candidate.algorithm == m.Force {
			best = candidate
			break
		}
		if !m.suits(candidate, nbytes) {
			continue
		}
		if time := m.time(candidate.load(m, kind, float64(nbytes))); best == nil || time < least {
			best, least = candidate, time
		}
	}
	if best.limit > 0 {
		return best.algorithm, pace{segment: int32(best.limit), window: 1}
	}
	l, blocks := best.load(m, kind, float64(nbytes)), m.size()
	if l.block == float64(nbytes) {
		blocks = 1
	}
	return best.algorithm, m.paceOf(l, blocks)
}

// suits reports whether a method is worth an estimate.
func (m *model) suits(candidate *method, nbytes int) bool {
	switch {
	case candidate.algorithm == Hierarchical:
		return m.hosts > 1 && m.perHost > 1 // otherwise it is the ring, or a slower Direct
	case candidate.limit > 0 && m.isLoopback() && m.perCore == 1 && m.Cores <= 2:
		return nbytes <= m.Cache/2 // the messages that it saves cost more there, with no workers to share them
	case candidate.limit > 0:
		return nbytes <= m.Cache/4 // each round reads the whole buffer again
	}
	return true
}

// isLoopback reports whether all ranks are on one host, and talk over TCP.
func (m *model) isLoopback() bool { return m.Sockets && m.hosts == 1 }

// lg returns the logarithm of n to base 2, rounded up.
func lg(n int) int { return bits.Len(uint(n - 1)) }

func isPowerOfTwo(n int) bool { return n&(n-1) == 0 }
