package p2p

import (
	"slices"
	"time"
)

// drainBatch bounds the completions of one round, so that a long run of local work
// does not keep the links and the lock waiting.
const drainBatch = 32

// clock counts the engine's ticks. Its times are those of now.
type clock struct {
	ticks      int
	last, next time.Duration
}

func (e *localEngine) now() time.Duration { return time.Since(e.epoch) }

// progress is one round of all the engine's work. It reports whether anything moved.
func (e *localEngine) progress() bool {
	e.flush()
	moved := e.drain(drainBatch)
	if e.sweepDue.Load() {
		moved = e.sweep() || moved
	} else if e.wildcards > 0 {
		moved = e.pollAll(false) || moved
	} else if len(e.regions) > 0 {
		moved = e.watchForAsks() || moved
	}
	for i := 0; i < len(e.hot); i++ { // which may grow meanwhile
		// A peer that has done its part may be calls ahead, and its messages would be copied aside.
		if p := e.hot[i]; p.link != nil && p.needed() {
			if p.granted.Len() > 0 {
				p.feed()
			}
			moved = p.poll(false) || moved
		}
	}
	if e.sharing.Len() > 0 {
		moved = e.pollArenas() || moved
	}
	if e.gpu != nil {
		moved = e.pollGPU() || moved
	}
	moved = e.drain(drainBatch) || moved
	e.flush()
	if moved && e.stats.idleSince != 0 {
		e.endIdle(e.now())
	}
	return moved
}

func (e *localEngine) pollAll(thorough bool) (moved bool) {
	for _, p := range e.linked {
		if p.link != nil && p.poll(thorough) {
			moved = true
			p.heat()
		}
	}
	return moved
}

// sweep attends to the links that nobody waits for, and to the clock.
func (e *localEngine) sweep() bool {
	e.sweepDue.Store(false)
	moved := e.pollAll(true)
	if now, c := e.now(), &e.clock; now >= c.next {
		elapsed := min(now-c.last, 2*e.cfg.TickPeriod)
		c.ticks, c.last, c.next = c.ticks+1, now, now+e.cfg.TickPeriod
		e.cfg.Owner.Tick(e.control(), elapsed)
		e.dropGraphs()
		e.trimSpares(now)
	}
	if e.unlinked {
		e.linked, e.unlinked = slices.DeleteFunc(e.linked, func(p *peer) bool { return p.link == nil }), false
	}
	e.cool()
	return moved
}

// cool stops polling the links that have nothing to do.
func (e *localEngine) cool() {
	hot := e.hot[:0]
	for _, p := range e.hot {
		p.hot = p.link != nil && p.needed()
		if p.hot {
			hot = append(hot, p)
		}
	}
	e.hot = hot
}

func (e *localEngine) flush() {
	for _, p := range e.dirty {
		p.dirty = false
		if p.link != nil {
			p.link.Flush()
		}
	}
	e.dirty = e.dirty[:0]
}

// drain tells runs about at most so many of their finished requests.
func (e *localEngine) drain(most int) bool {
	n := 0
	for ; n < most && e.finished.Len() > 0; n++ {
		r := e.finished.Pop()
		r.run.finished(r)
	}
	return n > 0
}

// busy reports whether somebody has to keep polling. Peers use exposed memory unannounced.
func (e *localEngine) busy() bool {
	return e.calls > 0 || len(e.hot) > 0 || e.gpuBusy() || len(e.regions) > 0
}

// unlock releases the lock, first handing unfinished work to the background goroutine.
func (e *localEngine) unlock() {
	if len(e.hot) > 0 || e.calls > 0 || e.gpu != nil {
		e.leaveWork()
	}
	e.mu.Unlock()
	showOrderIfExposed()
}

func (e *localEngine) leaveWork() {
	e.flush()
	e.cool()
	if e.busy() && e.drivers.Load() == 0 {
		e.kick()
	}
}
