package unpack

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
)

// Processes that share a GPU take turns, and one whose kernel waits keeps the GPU for all of its
// turn, about 2 ms. Every exchange with a peer there would take that long. So on such a GPU a
// stream first knocks, and then waits at a gate, with no kernel. The keeper's holds do the work.
//
// They need a launch, which can be stuck behind the gate or behind a cudaFree that waits for it.
// A gate at which nothing gets done is therefore opened, and the hold behind it takes over.

const (
	open = 1 // in order.gate

	holdsPerBell = 256

	// gatePatience is longer than the turns of a few dozen processes.
	gatePatience = 100 * time.Millisecond
	// openTime is how long gates open at once after a launch was stuck, since the next may be too.
	openTime = 20 * gatePatience
)

type gates struct {
	used bool
	// A stream can set words but not append to a ring. It sets its hold's knock and then the bell
	// over that, so that the host has few words to watch.
	knocks, bells []atomic.Uint32

	waiting []device.Hold // have knocked, and their gates are shut

	finished  uint64 // the holder's, as of since
	since     time.Time
	openUntil time.Time
}

// launchGated is launch with a gate in front.
func (h *holder) launchGated(t *driver.Thread, n device.Hold, s driver.Stream) (device.Placement, error) {
	g := &h.gates
	err := t.QueueWordOps(s,
		driver.WriteWord(addressOf(g.knocks[n:]), 1),
		driver.WriteWord(addressOf(g.bells[n/holdsPerBell:]), 1),
		driver.AwaitWord(uintptr(unsafe.Pointer(&h.orders[n].gate)), open))
	if err != nil {
		return device.Nowhere, err
	}
	return device.OnStream, h.launch(t, n, residentBlocks, s)
}

// collectKnocks looks at the knocks under each bell that has rung.
func (h *holder) collectKnocks() {
	g := &h.gates
	for first := 0; first < len(h.holds); first += holdsPerBell {
		bell := &g.bells[first/holdsPerBell]
		if bell.Load() == 0 {
			continue
		}
		bell.Store(0) // before looking, so that a later knock rings it again
		for n := first; n < min(first+holdsPerBell, len(h.holds)); n++ {
			if g.knocks[n].Load() != 0 {
				g.knocks[n].Store(0)
				h.noteKnock(device.Hold(n))
			}
		}
	}
}

func (h *holder) noteKnock(n device.Hold) {
	if state, g := &h.holds[n], &h.gates; !state.forgotten && !state.arrived {
		state.knocked = true
		g.waiting, g.since = append(g.waiting, n), time.Time{}
		h.news.Push(n)
	}
}

// letPass has a hold leave as soon as it arrives.
func (h *holder) letPass(n device.Hold) {
	h.holds[n].passed = true
	h.orders[n].release.Store(pass)
	h.orders[n].gate.Store(open)
	h.gates.leave(n)
}

func (g *gates) leave(n device.Hold) {
	g.waiting = slices.DeleteFunc(g.waiting, func(other device.Hold) bool { return other == n })
}

// watchGates opens them all if no work has finished for too long.
func (h *holder) watchGates(now time.Time) {
	g := &h.gates
	if g.since.IsZero() || g.finished != h.finished {
		g.since, g.finished = now, h.finished
	}
	stalled := now.Sub(g.since) > gatePatience
	if stalled && h.added != h.finished {
		g.openUntil = now.Add(openTime)
	}
	if stalled || now.Before(g.openUntil) {
		for _, n := range g.waiting {
			h.orders[n].gate.Store(open)
		}
		g.waiting = g.waiting[:0]
	}
}

// patience returns how long the keeper's hold may stay without work.
func (h *holder) patience() time.Duration {
	if h.gates.used {
		return restTime // another process may be waiting for the GPU
	}
	return idleTime
}

// awaitPassed gives the holds that were released at their gates the time to come and go.
func (h *holder) awaitPassed() {
	coming := func(state hold) bool { return state.knocked && !state.arrived }
	for start := time.Now(); time.Since(start) < gatePatience; time.Sleep(50 * time.Microsecond) {
		if h.collect(); !slices.ContainsFunc(h.holds, coming) {
			return
		}
	}
}
