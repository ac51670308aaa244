package unpack

import (
	"slices"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
)

// Processes that share a GPU take turns, and one whose kernel waits keeps the GPU for all of its
// turn, about 2 ms. Every exchange with a peer there would take that long. So on such a GPU a
// stream first knocks, and then waits at a gate, with no kernel. The keeper's holds do the work.
//
// They need a launch, which can be stuck behind the gate or behind a cudaFree that waits for it.
// A gate at which nothing gets done is therefore opened, and the hold behind it takes over.

const (
	// gatePatience is longer than the turns of a few dozen processes.
	gatePatience = 100 * time.Millisecond
	// openTime is how long gates open at once after a launch was stuck, since the next may be too.
	openTime = 20 * gatePatience
	// turnPatience is how long the keeper's hold stays without work while other processes may be waiting.
	// It is enough for a step that follows from the last. With more, chunks that trickle in would keep it there.
	turnPatience = 5 * time.Microsecond
)

type gates struct {
	finished  uint64 // the holder's, as of since
	since     time.Time
	openUntil time.Time
}

func (g *gates) restartClock() { g.since = time.Time{} }

// queueGate has s knock and wait. The turn before may be on another stream, and must have knocked
// first, since they write the same word.
func (k *StreamHold) queueGate(t *driver.Thread, s driver.Stream, turn uint32) error {
	knock, gate := uintptr(unsafe.Pointer(&k.order.knock)), uintptr(unsafe.Pointer(&k.order.gate))
	return t.QueueWordOps(s, driver.AwaitWord(gate, turn-1), driver.WriteWord(knock, turn), driver.AwaitWord(gate, turn))
}

// knocks reports whether a stream has got to the gate of turn.
func (k *StreamHold) knocks(turn uint32) bool { return !after(turn, k.order.knock.Load()) }

func (k *StreamHold) openGate(turn uint32) {
	if k.opened = turn; !k.holder.dismissed {
		k.order.gate.Store(turn)
	}
}

func (k *StreamHold) waitsAtGate() bool { return k.reported && after(k.next(), k.opened) }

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
		for _, k := range h.watched {
			if k.waitsAtGate() {
				k.openGate(k.next())
			}
		}
	}
}

// patience returns how long the keeper's hold may stay without work.
func (h *holder) patience() time.Duration {
	if h.gated {
		return turnPatience
	}
	return idleTime
}

// awaitPassed gives the holds that were released at their gates the time to come and go.
func (h *holder) awaitPassed() {
	coming := func(k *StreamHold) bool { return k.knocks(k.latestArrival() + 1) }
	for start := time.Now(); h.gated && slices.ContainsFunc(h.streamHolds, coming) && time.Since(start) < gatePatience; {
		time.Sleep(50 * time.Microsecond)
	}
}
