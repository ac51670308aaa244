package unpack

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
)

// A model follows the hold kernel, one access to shared memory at a time, so that its blocks
// and the host can be interleaved in any order.
type model struct {
	*holder
	entries map[device.Hold]uint64
	count   uint64         // of announcements
	moved   map[uint32]int // by ring position
	streams [3][]*kernel   // the last is the keeper's
}

func newModel() *model {
	h := &holder{
		ring: ring{entries: make([]descriptor, 64), warps: 1}, holds: make([]hold, 1),
		mailboxes: make([]mailbox, 2*residentBlocks), blocks: residentBlocks, orders: make([]order, holdNumbers), arrivals: make([]atomic.Uint64, arrivalEntries),
		seen: arrivalEntries - 5, // so that the ring of arrivals wraps
	}
	h.gates = gates{used: true, knocks: make([]atomic.Uint32, holdNumbers), bells: make([]atomic.Uint32, holdNumbers/holdsPerBell)}
	h.keeper.launches, h.keeper.blocks = make(chan struct{}, 1), len(h.mailboxes)
	h.stay.stride = uint32(h.keeper.blocks)
	return &model{holder: h, entries: map[device.Hold]uint64{}, moved: map[uint32]int{}, count: h.seen}
}

type kernel struct {
	hold                 device.Hold
	gated, knocked, rung bool
	all                  [2 * residentBlocks]block
}

func (m *model) blocksOf(k *kernel) []block {
	if k.hold == m.keeper.spare {
		return k.all[:m.keeper.blocks]
	}
	return k.all[:residentBlocks]
}

func (m *model) announce(n device.Hold, rest uint64) {
	m.arrivals[m.count%arrivalEntries].Store(rest | uint64(n)<<16 | uint64(uint16(m.count/arrivalEntries+1)))
	m.count++
}

func (m *model) knock(n device.Hold) {
	m.gates.knocks[n].Store(1)
	m.gates.bells[n/holdsPerBell].Store(1)
}

type block struct {
	entered, served, left   bool
	readsOrder, readsStatus bool
	turn, done, end, bell   uint32
}

func (b *block) take(bell uint32) {
	b.end = b.done + uint32(max(int32(bell-b.done), 0))
}

func (m *model) step(k *kernel, index int) {
	n, b, grid := k.hold, &k.all[index], uint64(len(m.blocksOf(k)))
	box, name := &m.mailboxes[index], uint64(n)<<16|uint64(uint16(b.turn))
	switch bell := box.doorbell.Load(); {
	case b.left:
	case !b.entered:
		b.entered, b.turn = true, uint32(m.entries[n]/grid)+1
		m.entries[n]++
		if m.entries[n]%grid == 0 && m.orders[n].release.Load()&silent == 0 {
			m.announce(n, uint64(b.turn)<<32)
		}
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

// advance lets one block of one stream take a step.
func (m *model) advance(rng *rand.Rand) {
	select {
	case <-m.keeper.launches:
		m.streams[2] = append(m.streams[2], &kernel{hold: m.keeper.spare})
	default:
	}
	s := &m.streams[rng.IntN(len(m.streams))]
	if len(*s) == 0 {
		return
	}
	k := (*s)[0]
	switch {
	case k.gated && !k.knocked:
		k.knocked = true
		m.gates.knocks[k.hold].Store(1)
	case k.gated && !k.rung:
		k.rung = true
		m.gates.bells[k.hold/holdsPerBell].Store(1)
	case k.gated:
		k.gated = m.orders[k.hold].gate.Load() != open
	default:
		m.step(k, rng.IntN(len(m.blocksOf(k))))
	}
	if !slices.ContainsFunc(m.blocksOf(k), func(b block) bool { return !b.left }) {
		*s = (*s)[1:]
	}
}

func TestHoldsDoAllWorkOnceAndLeaveOnlyWhenReleased(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := newModel()
		h := m.holder
		if h.gates.used = seed%2 == 1; !h.gates.used {
			h.keeper.blocks = residentBlocks
		}

		graph := h.reserve() // which stream 1 replays
		var queued, arrived []device.Hold
		poll := func() {
			h.idleSince = h.idleSince.Add(-time.Duration(rng.IntN(2)) * idleTime)
			if rng.IntN(50) == 0 {
				h.gates.since, h.gates.openUntil = time.Now().Add(-2*gatePatience), time.Time{}
			}
			require.NoError(t, h.attend())
			require.NoError(t, h.reap(0))
			require.NoError(t, h.submit(0))
			for h.news.Len() > 0 {
				arrived = append(arrived, h.news.Pop())
			}
		}
		for range 20_000 {
			switch choice := rng.IntN(400); {
			case choice == 0:
				n := h.reserve()
				queued, m.streams[0] = append(queued, n), append(m.streams[0], &kernel{hold: n, gated: h.gates.used})
			case choice == 1 && len(m.streams[1]) < 3:
				m.streams[1] = append(m.streams[1], &kernel{hold: graph})
			case choice < 8 && len(arrived) > 0:
				n := arrived[0]
				arrived, queued = arrived[1:], slices.DeleteFunc(queued, func(other device.Hold) bool { return other == n })
				if n == graph || choice == 7 { // as when its call is still being queued
					h.release(n)
				}
				if n != graph {
					h.forget(n, device.OnStream)
				}
			case choice == 8 && len(queued) > 0 && !slices.Contains(arrived, queued[0]): // a failure
				h.forget(queued[0], device.OnStream)
				queued = queued[1:]
			case choice < 16:
				for range min(rng.IntN(12), h.room()) {
					h.put(0, 0, 0, 0)
				}
			case choice < 80:
				poll()
			default:
				m.advance(rng)
			}
			for _, n := range arrived {
				waits := func(s []*kernel) bool {
					return len(s) > 0 && s[0].hold == n && !slices.ContainsFunc(m.blocksOf(s[0]), func(b block) bool { return b.left })
				}
				if !slices.ContainsFunc(m.streams[:], waits) {
					t.Fatalf("seed %d: hold %d has left early", seed, n)
				}
			}
			if h.finished > 0 && m.moved[uint32(h.finished-1)] == 0 {
				t.Fatalf("seed %d: work counts as finished before it is done", seed)
			}
		}

		for _, n := range queued {
			h.forget(n, device.OnStream)
		}
		h.forget(graph, device.InGraph)
		busy := func(s []*kernel) bool { return len(s) > 0 }
		for steps := 0; h.finished < h.added || h.active() || slices.ContainsFunc(m.streams[:], busy); steps++ {
			require.Less(t, steps, 100_000, "seed %d: a stream hangs", seed)
			m.advance(rng)
			poll()
		}
		require.Len(t, m.moved, int(h.added))
		for position, times := range m.moved {
			require.Equal(t, 1, times, "seed %d, position %d", seed, position)
		}
		require.Empty(t, h.gates.waiting)
		h.orders[graph].dropped.Store(1)
		h.reclaim()
		require.Len(t, h.free, len(h.holds)-2, "every number but 0 and the keeper's is free again")
	}
}

func TestAGateOpensWhenTheKeeperIsStuck(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel()
	m.streams[2] = []*kernel{{gated: true, knocked: true, rung: true}} // which nobody opens
	// work gives the next call something to do, and reports whether that gets done.
	work := func() bool {
		m.put(0, 0, 0, 0)
		for range 5000 {
			m.advance(rng)
			m.collect()
			require.NoError(t, errors.Join(m.reap(0), m.submit(0)))
		}
		return m.finished == m.added
	}
	call := func() device.Hold {
		n := m.reserve()
		m.streams[0] = append(m.streams[0], &kernel{hold: n, gated: true})
		require.False(t, work())
		require.Equal(t, n, m.news.Pop())
		return n
	}
	now := time.Now()
	watch := func(later time.Duration) {
		now = now.Add(later)
		m.watchGates(now)
	}

	n := call()
	watch(0)
	watch(gatePatience / 2)
	require.False(t, work())
	watch(gatePatience)
	require.True(t, work())
	require.Zero(t, m.news.Len(), "the hold is no news after its knock")
	m.forget(n, device.OnStream)

	n = call()
	watch(0)
	require.True(t, work(), "the next call does not wait again")
	m.forget(n, device.OnStream)

	call()
	watch(openTime)
	require.False(t, work(), "gates are used again later")
}

func TestEveryHoldMayKnockAndArriveWhileNobodyPolls(t *testing.T) {
	m := newModel()
	var all []device.Hold
	for n := m.reserve(); n != 0; n = m.reserve() {
		all = append(all, n)
	}
	for _, n := range all {
		m.forget(n, device.OnStream)
		m.knock(n)
		m.announce(n, 1<<32)
	}
	m.collect()
	require.Len(t, m.free, len(all))
}

func TestEveryKnockIsNewsOnce(t *testing.T) {
	m := newModel()
	var all, news []device.Hold
	for n := m.reserve(); n != 0; n = m.reserve() {
		all = append(all, n)
		m.knock(n)
		if n%100 == 0 {
			m.collect()
		}
	}
	for m.collect(); m.news.Len() > 0; {
		news = append(news, m.news.Pop())
	}
	require.Equal(t, all, news)
}

func TestSettleWaitsForTheKeepersWork(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel()
	m.reserve()
	m.put(0, 0, 0, 0)
	for m.submitted == 0 {
		m.advance(rng)
		m.collect()
		require.NoError(t, m.submit(0))
	}
	var gpu sync.WaitGroup
	gpu.Go(func() {
		for m.mailboxes[0].status.Load() == 0 {
			m.advance(rng)
		}
	})
	for tries := 0; m.busy(); tries++ { // on a loaded machine its patience may run out
		require.Less(t, tries, 60)
		m.settle()
	}
	gpu.Wait()
	require.Equal(t, 1, m.moved[0])
}

// A launcherModel fails the test where a launch could wait for a hold that waits for the host.
type launcherModel struct {
	*launcher
	t      *testing.T
	holder *holder
}

func (l launcherModel) reap(driver.Context) error {
	l.finished = l.submitted
	return nil
}

func (l launcherModel) submit(driver.Context) error {
	if l.submitted < l.added {
		require.True(l.t, len(l.holder.present) == 0 && l.holder.own == 0, "a launch while a hold waits")
		l.submitted++ // the rest has to wait, as when much is in flight
	}
	return nil
}

func TestNothingIsLaunchedWhileAHoldWaits(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel()
	l := &launcher{ring: ring{entries: make([]descriptor, 64), warps: 1}}
	q := &Queue{holder: m.holder, launcher: l, workers: []worker{launcherModel{l, t, m.holder}, m.holder}}
	poll := func() device.Ticket {
		q.quietSince = time.Time{} // there is no driver to ask about faults
		finished, err := q.Poll()
		require.NoError(t, err)
		return finished
	}
	var n device.Hold
	var last device.Ticket
	launched := false
	for step := 0; step < 200_000 || n != 0 || poll() < last; step++ {
		require.Less(t, step, 1_000_000, "the work never ends")
		switch choice := rng.IntN(200); {
		case choice < 2 && step < 200_000:
			for range rng.IntN(8) {
				last = q.Move(device.Move{Len: 1, Whole: 1})
			}
		case choice == 2 && n == 0 && step < 200_000:
			n, launched = q.Reserve(), false
		case choice == 3 && n != 0 && !launched && q.Settled():
			m.streams[0], launched = append(m.streams[0], &kernel{hold: n}), true
		case choice == 4 && q.Arrival() != 0:
			q.Forget(n, device.OnStream)
			n = 0
		case choice < 30:
			poll()
		default:
			m.advance(rng)
		}
	}
	require.Positive(t, l.added)
	require.Positive(t, m.added)
}

func TestAHolderWithoutMemoryCloses(t *testing.T) {
	h := &holder{holds: make([]hold, 1), res: resources{err: driver.ErrOutOfMemory}}
	require.NoError(t, h.close(nil))
}

func TestAKeepersHoldLeavesRoomOnASmallGPU(t *testing.T) {
	for multiprocessors, blocks := range map[int]int{14: 8, 40: 8, 64: 16, 108: 16, 132: 32, 300: 32} {
		require.Equal(t, blocks, keeperBlocks(multiprocessors, true))
		require.Equal(t, residentBlocks, keeperBlocks(multiprocessors, false))
	}
}
