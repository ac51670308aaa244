package unpack

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
)

// A rowModel is one Comm's calls on streams.
type rowModel struct {
	hold    *StreamHold
	calls   []*kernel // that are launched and not released
	arrived bool      // the first of them
	failed  bool      // so calls are released before their time
}

func (r *rowModel) release() {
	r.hold.Release()
	r.calls, r.arrived = r.calls[1:], false
}

func (r *rowModel) forget() {
	r.hold.Forget()
	*r = rowModel{}
}

// endFailed may first release a call that is still being queued, whose launch then works or fails.
func (r *rowModel) endFailed(m *model, rng *rand.Rand) {
	if len(r.calls) == 0 && rng.IntN(2) == 0 {
		r.hold.Release()
		if rng.IntN(2) == 0 {
			m.queue(r.hold, rng.IntN(replays))
		}
	}
	r.forget()
}

func TestHoldsDoAllWorkOnceAndLeaveOnlyWhenReleased(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := newModel(seed%2 == 1)
		graph := m.reserve(device.InGraph).(*GraphHold)
		graph.captured = true
		var rows [2]rowModel
		graphArrived, served := false, 0
		poll := func() {
			m.idleSince = m.idleSince.Add(-time.Duration(rng.IntN(2)) * idleTime)
			if rng.IntN(50) == 0 {
				m.gates.since, m.gates.openUntil = time.Now().Add(-2*gatePatience), time.Time{}
			}
			require.NoError(t, errors.Join(m.attend(), m.reap(0), m.submit(0)))
			for m.news.Len() > 0 {
				arrived := &graphArrived
				if k, ok := m.news.Pop().(*StreamHold); ok {
					arrived = &rows[slices.IndexFunc(rows[:], func(r rowModel) bool { return r.hold == k })].arrived
				}
				require.False(t, *arrived, "seed %d: a turn is news twice", seed)
				*arrived = true
			}
		}
		for range 60_000 {
			r := &rows[rng.IntN(len(rows))]
			switch choice := rng.IntN(1200); {
			case choice < 3 && len(r.calls) < 4 && !r.failed:
				if r.hold == nil {
					r.hold = m.reserveOnStreams()
				}
				r.calls = append(r.calls, m.queue(r.hold, rng.IntN(replays)))
			case choice == 3 && len(m.streams[replays]) < 3:
				m.replay(graph, replays, residentBlocks)
			case choice < 30 && r.failed:
				if len(r.calls) > 0 && rng.IntN(8) > 0 {
					r.release()
				} else {
					r.endFailed(m, rng)
				}
			case choice < 30 && r.arrived:
				served++
				if r.release(); len(r.calls) == 0 && rng.IntN(2) == 0 {
					r.forget()
				}
			case choice < 40 && graphArrived:
				graphArrived = false
				graph.Release()
			case choice == 40 && r.hold != nil && rng.IntN(3) == 0:
				r.failed = true
			case choice < 64:
				for range min(rng.IntN(12), m.room()) {
					m.put(0, 0, 0, 0)
				}
			case choice < 240:
				poll()
			default:
				m.advance(rng)
			}
			for _, r := range rows {
				if slices.ContainsFunc(r.calls, (*kernel).begunToLeave) || r.arrived && !m.isAt(r.calls[0]) {
					t.Fatalf("seed %d: a call's hold has left early, or is news before its stream is there", seed)
				}
			}
			if graphArrived && m.streams[replays][0].begunToLeave() {
				t.Fatalf("seed %d: a graph's hold has left early", seed)
			}
			if m.finished > 0 && m.moved[uint32(m.finished-1)] == 0 {
				t.Fatalf("seed %d: work counts as finished before it is done", seed)
			}
		}
		require.Greater(t, served, 20, "seed %d: calls have stopped arriving", seed)

		for i := range rows {
			if rows[i].hold != nil {
				rows[i].forget()
			}
		}
		graph.Forget()
		for steps := 0; m.finished < m.added || m.active() || !m.idle(); steps++ {
			require.Less(t, steps, 100_000, "seed %d: a stream hangs", seed)
			m.advance(rng)
			poll()
		}
		require.Len(t, m.moved, int(m.added))
		for position, times := range m.moved {
			require.Equal(t, 1, times, "seed %d, position %d", seed, position)
		}
		for _, k := range m.streamHolds {
			require.True(t, k.reusable())
		}
		graph.order.dropped.Store(1)
		m.reclaim()
		require.Equal(t, []uint16{graph.number}, m.free)
	}
}

// run lets the streams get as far as they can.
func (m *model) run(t *testing.T, rng *rand.Rand) {
	for range 5000 {
		m.advance(rng)
		m.collect()
		require.NoError(t, errors.Join(m.reap(0), m.submit(0)))
	}
}

func TestAGateOpensWhenTheKeeperIsStuck(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel(true)
	m.streams[keepers] = []*kernel{{turn: 1, wordOps: 1}} // which nobody opens
	// work gives the next call something to do, and reports whether that gets done.
	work := func() bool {
		m.put(0, 0, 0, 0)
		m.run(t, rng)
		return m.finished == m.added
	}
	k := m.reserveOnStreams()
	call := func() {
		m.queue(k, 0)
		require.False(t, work())
		require.Same(t, k, m.news.Pop())
	}
	now := time.Now()
	watch := func(later time.Duration) {
		now = now.Add(later)
		m.watchGates(now)
	}

	call()
	watch(0)
	watch(gatePatience / 2)
	require.False(t, work())
	watch(gatePatience)
	require.True(t, work())
	require.Zero(t, m.news.Len(), "the hold is no news after its knock")
	k.Release()

	call()
	watch(0)
	require.True(t, work(), "the next call does not wait again")
	k.Release()

	call()
	watch(openTime)
	require.False(t, work(), "gates are used again later")
}

func TestEveryGraphMayArriveWhileNobodyPolls(t *testing.T) {
	m := newModel(false)
	var all, news []uint16
	for g := m.reserve(device.InGraph); g != nil; g = m.reserve(device.InGraph) {
		all = append(all, g.(*GraphHold).number)
	}
	require.Len(t, all, device.MaxHolds-1)
	require.Nil(t, m.reserve(device.OnStreams))
	for _, n := range all {
		m.announce(n, m.announcers[n].turn+1)
	}
	for m.collect(); m.news.Len() > 0; {
		news = append(news, m.news.Pop().(*GraphHold).number)
	}
	require.Equal(t, all, news)
}

func TestAStreamHoldGoesOnFromTheTurnsOfAGraphThatHadItsNumber(t *testing.T) {
	for _, gated := range []bool{false, true} {
		rng, m := rand.New(rand.NewPCG(1, 0)), newModel(gated)
		g := m.reserve(device.InGraph).(*GraphHold)
		g.captured = true
		g.Forget()
		for range 5 {
			m.replay(g, replays, residentBlocks)
		}
		m.run(t, rng)
		g.order.dropped.Store(1)
		m.reclaim()

		k := m.reserveOnStreams()
		require.Equal(t, g.number, k.number)
		call := m.queue(k, 0)
		m.run(t, rng)
		require.Same(t, k, m.news.Pop())
		require.False(t, call.begunToLeave())
		k.Release()
		m.run(t, rng)
		require.True(t, m.idle())
	}
}

func TestALateAnnouncementIsNotOfTheNextHoldWithItsNumber(t *testing.T) {
	for _, placement := range []device.Placement{device.InGraph, device.OnStreams} {
		m := newModel(false)
		slow, gone := m.reserve(device.InGraph).(*GraphHold), m.reserve(device.InGraph).(*GraphHold)
		gap := m.count
		m.count++
		m.announce(gone.number, gone.turn+1)
		gone.order.arrived.Store(uint64(gone.turn + 1))
		gone.captured = true
		gone.Forget()
		gone.order.dropped.Store(1)
		m.reclaim()
		m.reserve(placement)
		require.Empty(t, m.free)

		m.count = gap
		m.announce(slow.number, slow.turn+1)
		m.collect()
		require.Same(t, slow, m.news.Pop())
		require.Zero(t, m.news.Len())
	}
}

// Otherwise its graph would have the calls of one Comm wait for the stream of another.
func TestAStreamHoldIsUsedAgainOnlyOnceItsStreamsHaveReachedIt(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel(true)
	k := m.reserveOnStreams()
	m.queue(k, 0)
	k.Forget()
	require.NotSame(t, k, m.reserveOnStreams())
	m.run(t, rng)
	require.Same(t, k, m.reserveOnStreams())
}

func TestAfterAFailureEveryLaunchPasses(t *testing.T) {
	for _, gated := range []bool{false, true} {
		rng, m := rand.New(rand.NewPCG(1, 0)), newModel(gated)
		k := m.reserveOnStreams()
		m.queue(k, 0)
		m.run(t, rng)
		m.dismiss()
		k.Release()
		m.queue(k, 1)
		m.queue(m.reserveOnStreams(), 0)
		m.run(t, rng)
		require.True(t, m.idle())
	}
}

func TestSettleWaitsForTheKeepersWork(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel(false)
	m.reserveOnStreams()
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
		require.True(l.t, len(l.holder.present) == 0 && !l.holder.keeping, "a launch while a hold waits")
		l.submitted++ // the rest has to wait, as when much is in flight
	}
	return nil
}

func TestNothingIsLaunchedWhileAHoldWaits(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), newModel(false)
	l := &launcher{ring: ring{entries: make([]descriptor, 64), warps: 1}}
	q := &Queue{holder: m.holder, launcher: l, workers: []worker{launcherModel{l, t, m.holder}, m.holder}}
	poll := func() device.Ticket {
		q.quietSince = time.Time{} // there is no driver to ask about faults
		finished, err := q.Poll()
		require.NoError(t, err)
		return finished
	}
	var k device.Hold
	var last device.Ticket
	launched := false
	for step := 0; step < 200_000 || k != nil || poll() < last; step++ {
		require.Less(t, step, 1_000_000, "the work never ends")
		switch choice := rng.IntN(200); {
		case choice < 2 && step < 200_000:
			for range rng.IntN(8) {
				last = q.Move(device.Move{Len: 1, Whole: 1})
			}
		case choice == 2 && k == nil && step < 200_000:
			k, launched = q.Reserve(device.OnStreams), false
		case choice == 3 && k != nil && !launched && q.Settled():
			m.queue(k.(*StreamHold), 0)
			launched = true
		case choice == 4 && q.Arrival() != nil:
			k.Forget()
			k = nil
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
	h := &holder{res: resources{err: driver.ErrOutOfMemory}}
	require.NoError(t, h.close(nil))
}

func TestAKeepersHoldLeavesRoomOnASmallGPU(t *testing.T) {
	for multiprocessors, blocks := range map[int]int{14: 8, 40: 8, 64: 16, 108: 16, 132: 32, 300: 32} {
		require.Equal(t, blocks, keeperBlocks(multiprocessors, true))
		require.Equal(t, residentBlocks, keeperBlocks(multiprocessors, false))
	}
}
