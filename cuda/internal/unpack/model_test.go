package unpack

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/goccl/goccl/internal/device"
)

// A model follows the hold kernel and the gate, one access to shared memory at a time, so that
// streams, blocks and the host can be interleaved in any order.
type model struct {
	*holder
	entries map[uint16]uint64
	count   uint64         // of announcements
	moved   map[uint32]int // by ring position
	latest  map[*StreamHold]*kernel
	streams [4][]*kernel
}

// The model's streams. Those before these are for calls that are not captured.
const (
	replays = 2
	keepers = 3
)

// firstTurn is where the first few numbers have got to, so that their turns wrap.
const firstTurn = math.MaxUint32 - 3

func newModel(gated bool) *model {
	h := &holder{
		gated: gated, ring: ring{entries: make([]descriptor, 64), warps: 1}, announcers: make([]*GraphHold, 1),
		mailboxes: make([]mailbox, 2*residentBlocks), blocks: residentBlocks, orders: make([]order, holdNumbers), arrivals: make([]atomic.Uint64, arrivalEntries),
		seen: arrivalEntries - 5, // so that the ring of arrivals wraps
	}
	h.keeper.launches, h.keeper.blocks = make(chan struct{}, 1), residentBlocks
	if gated {
		h.keeper.blocks = len(h.mailboxes)
	}
	h.stay.stride = uint32(len(h.mailboxes))
	m := &model{holder: h, entries: map[uint16]uint64{}, moved: map[uint32]int{}, latest: map[*StreamHold]*kernel{}, count: h.seen}
	for n := range uint16(4) {
		h.orders[2+n].arrived.Store(firstTurn)
		m.entries[2+n] = firstTurn * residentBlocks
	}
	return m
}

func (m *model) reserveOnStreams() *StreamHold { return m.reserve(device.OnStreams).(*StreamHold) }

// queue does what StreamHold.Launch does.
func (m *model) queue(k *StreamHold, stream int) *kernel {
	k.launched++
	launch := &kernel{number: k.number, turn: k.launched, behind: m.latest[k], blocks: make([]block, residentBlocks)}
	if m.gated {
		launch.wordOps = 3
	}
	m.latest[k], m.streams[stream] = launch, append(m.streams[stream], launch)
	return launch
}

func (m *model) replay(g *GraphHold, stream, blocks int) {
	m.streams[stream] = append(m.streams[stream], &kernel{number: g.number, announces: true, blocks: make([]block, blocks)})
}

type kernel struct {
	number    uint16
	announces bool
	blocks    []block

	turn    uint32  // that its gate is for
	wordOps int     // that its gate has left
	behind  *kernel // the launch of its graph before it
}

func (k *kernel) begunToLeave() bool {
	return slices.ContainsFunc(k.blocks, func(b block) bool { return b.left })
}

func (k *kernel) gone() bool {
	return k == nil || !slices.ContainsFunc(k.blocks, func(b block) bool { return !b.left })
}

func (m *model) announce(n uint16, turn uint32) {
	m.arrivals[m.count%arrivalEntries].Store(uint64(turn)<<32 | uint64(n)<<16 | uint64(uint16(m.count/arrivalEntries+1)))
	m.count++
}

type block struct {
	entered, last, served, left bool
	readsOrder, readsStatus     bool
	turn, done, end, bell       uint32
}

func (b *block) take(bell uint32) {
	b.end = b.done + uint32(max(int32(bell-b.done), 0))
}

func (m *model) step(k *kernel, index int) {
	n, b, grid := k.number, &k.blocks[index], uint64(len(k.blocks))
	box, name := &m.mailboxes[index], uint64(n)<<16|uint64(uint16(b.turn))
	switch bell := box.doorbell.Load(); {
	case b.left:
	case !b.entered:
		b.entered, b.turn = true, uint32(m.entries[n]/grid)+1
		m.entries[n]++
		b.last = m.entries[n]%grid == 0
		if b.last && k.announces && m.orders[n].release.Load()&silent == 0 {
			m.announce(n, b.turn)
		}
	case b.last:
		b.last = false
		m.orders[n].arrived.Store(uint64(b.turn))
	case b.done != b.end:
		had := false
		for end := b.done + min(b.end-b.done, m.stay.stride); b.done != end; b.done++ {
			if int(b.done%uint32(grid)) == index {
				m.moved[b.done]++
				had = true
			}
		}
		if had {
			box.status.Store(uint64(b.done))
		}
	case b.readsStatus:
		b.readsStatus, b.served, b.done = false, true, uint32(box.status.Load())
		b.take(b.bell)
	case b.readsOrder:
		release := m.orders[n].release.Load()
		b.readsOrder, b.left = false, release&pass != 0 || int32(uint32(release)-b.turn) >= 0
	case bell>>32 == name|leave>>32:
		b.left = true
	case bell>>32 == name && !b.served:
		b.readsStatus, b.bell = true, uint32(bell)
	case bell>>32 == name:
		b.take(uint32(bell))
	default:
		b.readsOrder = true
	}
}

// stepGate tries the next of the three operations of StreamHold.queueGate.
func (m *model) stepGate(k *kernel) {
	order := &m.orders[k.number]
	reached := func(turn uint32) bool { return int32(order.gate.Load()-turn) >= 0 }
	switch {
	case k.wordOps == 2:
		order.knock.Store(k.turn)
	case k.wordOps == 3 && !reached(k.turn-1), k.wordOps == 1 && !reached(k.turn):
		return
	}
	k.wordOps--
}

// advance lets one stream, or one block on it, take a step.
func (m *model) advance(rng *rand.Rand) {
	select {
	case <-m.keeper.launches:
		m.replay(m.keeper.spare, keepers, m.keeper.blocks)
	default:
	}
	s := &m.streams[rng.IntN(len(m.streams))]
	if len(*s) == 0 {
		return
	}
	switch k := (*s)[0]; {
	case k.wordOps > 0:
		m.stepGate(k)
	case k.behind.gone():
		if m.step(k, rng.IntN(len(k.blocks))); k.gone() {
			*s = (*s)[1:]
		}
	}
}

func (m *model) idle() bool {
	return !slices.ContainsFunc(m.streams[:], func(s []*kernel) bool { return len(s) > 0 })
}

func (m *model) isAt(k *kernel) bool {
	return slices.ContainsFunc(m.streams[:], func(s []*kernel) bool { return len(s) > 0 && s[0] == k })
}
