package p2p

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
)

// Progress is made by a caller that waits: it polls, then yields, and at last sleeps.
// Whenever no caller polls, a background goroutine does, and sleeps on the sockets.

const (
	// callerPatience is how long a waiting caller polls in vain before it sleeps.
	// Waking it again costs about 50 µs.
	callerPatience = time.Millisecond
	// backgroundPatience is shorter, since the program is using the cores.
	backgroundPatience = 50 * time.Microsecond
	// streamPatience is how long it polls for a stream to reach a call, which no socket
	// signals. After that, a gpuNap adds at most a tenth to the wait.
	streamPatience = 10 * gpuNap
	// A nap of the background goroutine is how soon it notices that callers have left. Each
	// costs a caller a sweep, which doubles the time of a small call after a spell of
	// computing. So naps are as long as the ticks allow.
	leastNap, mostNap = 5 * time.Millisecond, 25 * time.Millisecond
	// gpuNap is the polling interval for a GPU or stream that takes long.
	gpuNap = 2 * time.Millisecond
	// holdTime is how long after the last movement the background goroutine keeps its
	// processor in a busy program. It covers two of the turns that a busy peer takes.
	holdTime = 30 * time.Millisecond
	// maxDrivers is how many callers poll at once. Others sleep straight away.
	maxDrivers = 2
	// watchedMoves is how many rounds may move something after a sleep before the sockets
	// leave the watcher. There each packet wakes a thread, but leaving costs two system
	// calls for each socket.
	watchedMoves = 16
)

// drive polls until f is resolved, ctx ends or nothing has moved for a while.
func (e *localEngine) drive(ctx context.Context, f *future) {
	if e.drivers.Add(1) <= maxDrivers {
		if e.sweepDue.Load() {
			e.cfg.Seat.GoHome()
		}
		e.crew.SetAside(0)
		wait := backoff{caller: true, homing: f.returnsHome()}
		for round := 1; ; round++ {
			moved := e.progress()
			if f.done || round%16 == 0 && ctx.Err() != nil || !wait.pause(e, moved) {
				break
			}
		}
	}
	e.drivers.Add(-1)
}

// returnsHome reports whether a caller that has waited moves to its rank's cores. Where those
// are shared, the two ends of a lone message are better off where the kernel has put them.
func (f *future) returnsHome() bool {
	return !f.ch.e.cfg.Seat.Crowded || f.kind != call.Send && f.kind != call.Recv
}

// A backoff paces a polling loop: it spins, then yields, then gives up.
type backoff struct {
	caller bool // and not the background goroutine
	homing bool // see returnsHome
	rounds int  // since anything moved
	since  time.Duration
	shared bool // others in this process need this goroutine's processor
}

// pause lets others take the lock, and reports whether polling should go on.
func (b *backoff) pause(e *localEngine, moved bool) bool {
	// Reading the clock costs as much as a round, so the first rounds skip it.
	const quickRounds = 64
	b.rounds++
	late := false
	switch {
	case moved:
		b.rounds = 0
	case b.rounds == 1:
		b.shared = cpu.SharesProcessor()
		e.cool()
	case b.rounds == quickRounds:
		if b.homing {
			e.cfg.Seat.GoHome()
		}
		b.since = e.beginIdle()
	case b.rounds > quickRounds:
		idle := e.now() - b.since
		if idle > b.patience(e) || e.dialling > 0 {
			return false
		}
		late = idle > 10*time.Microsecond
		b.shared = b.shared || idle > callerPatience // the wait for a stream must not starve the program
	}
	e.mu.Unlock()
	switch {
	case moved:
	case b.shared:
		runtime.Gosched()
	default:
		e.cfg.Seat.Relax(late, b.caller)
	}
	e.mu.LockLast()
	return true
}

func (b *backoff) patience(e *localEngine) time.Duration {
	if !b.caller && e.batches > 0 {
		return streamPatience
	}
	// A peer's Read or Write has no caller here, and no socket will say when the GPU is done.
	if b.caller || e.services > 0 || e.gpu != nil && e.gpu.Busy() {
		return callerPatience
	}
	return backgroundPatience
}

// kick has the background goroutine look for work.
func (e *localEngine) kick() {
	if e.parked {
		e.watcher.Wake()
		return
	}
	select {
	case e.kicks <- struct{}{}:
	default:
	}
}

// background makes progress whenever no caller does.
func (e *localEngine) background() {
	timer := time.NewTimer(leastNap)
	defer timer.Stop()
	for e.ctx.Err() == nil {
		if e.drivers.Load() == 0 {
			e.serve()
			e.watcher.Clear()
		}
		e.nap(timer)
	}
}

// nap stays out of the callers' way, watching no socket, for as long as they
// keep doing the sweeps that it asks for.
func (e *localEngine) nap(timer *time.Timer) {
	for !e.sweepDue.Swap(true) {
		timer.Reset(min(max(e.cfg.TickPeriod/8, leastNap), mostNap))
		select {
		case <-timer.C:
		case <-e.kicks:
			return
		case <-e.ctx.Done():
			return
		}
	}
	if e.drivers.Load() > 0 {
		e.sweepDue.Store(false) // the driver is slow, not gone: nap again
	}
}

// serve polls and sleeps until callers take over.
func (e *localEngine) serve() {
	e.mu.Lock()
	defer e.mu.Unlock()
	visits := e.visits
	var wait backoff
	lastMove, moves := e.now(), 0
	e.sweepDue.Store(true)
	for e.ctx.Err() == nil && e.drivers.Load() == 0 {
		// While calls are on streams, the program's thread goes on or spins in the driver.
		e.crew.SetAside(min(e.batches, 1))
		moved := e.progress()
		if !moved {
			e.cool()
		}
		if !e.busy() && e.visits != visits {
			return
		}
		now := e.now()
		if moved {
			lastMove = now
			if moves++; moves == watchedMoves {
				e.watcher.Clear()
			}
		}
		if now >= e.clock.next {
			e.sweepDue.Store(true)
		}
		if (moved || e.busy()) && wait.pause(e, moved) {
			continue
		}
		e.park(now-lastMove < holdTime && e.inFlight())
		moves = 0
		e.sweepDue.Store(true)
	}
}

// inFlight reports whether a collective or a bulk transfer is under way.
func (e *localEngine) inFlight() bool {
	return e.collectives > 0 || e.transfers.inUse() || slices.ContainsFunc(e.hot, func(p *peer) bool { return len(p.pieces) > 0 })
}

// park sleeps until a link has news, a caller kicks or the next tick is due.
//
// A goroutine that sleeps gives up its processor, and in a busy program waits 10 ms or more
// to get one back: a call would pay that at every stall. So where more is to come soon,
// only the thread sleeps, which frees the core and keeps the processor.
func (e *localEngine) park(soon bool) {
	ready := e.finished.Len() > 0 || !e.maySleep()
	for _, p := range e.linked {
		ready = ready || p.link != nil && !p.link.Watch(e.watcher)
	}
	timeout := e.clock.next - e.now()
	if e.gpuBusy() {
		timeout = min(timeout, gpuNap)
	}
	e.beginIdle()
	e.parked = !ready
	e.mu.Unlock()
	hold := soon && !cpu.SharesProcessor() && cpu.ProgramIsBusy()
	switch {
	case ready && hold:
	case ready:
		runtime.Gosched()
	case hold:
		e.watcher.Hold()
	default:
		e.watcher.Wait(timeout)
	}
	e.mu.Lock()
	e.parked = false
}
