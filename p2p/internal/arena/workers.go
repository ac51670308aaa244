package arena

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/engine"
)

// worthWaking is the size from which a lone call gains more from its workers than it takes to wake them.
const worthWaking = 4 << 20

// workers advance the stripes after the first, one each. They only help: a stripe whose
// worker is asleep or late is advanced by the Arena's caller.
type workers struct {
	bells   []chan struct{} // by stripe; nil until the first large call
	running sync.WaitGroup
	awake   atomic.Int32
	present [engine.MaxStripes]atomic.Bool // by stripe: its worker is at work

	open  atomic.Int32  // the stripes after the first that are not over
	pulse atomic.Uint32 // counts their rounds
	seen  uint32        // the pulse when the caller last looked

	wanted  bool      // for this call
	lastUse time.Time // the end of the last call that had stripes
}

// openStripes lets the stripes after the first begin.
func (a *Arena) openStripes() {
	w := &a.workers
	w.wanted = a.call.Bytes >= worthWaking || time.Since(w.lastUse) < cpu.WorkerPatience
	if w.wanted {
		cpu.GoTo(a.seat.Station(0, a.Stripes))
	}
	w.open.Store(int32(a.plan.stripes - 1))
	for i := 1; i < a.plan.stripes; i++ {
		s := &a.stripes[i]
		s.Lock()
		s.begin(i)
		s.step, s.missing = unbegun, 0
		s.Unlock()
	}
	a.summon()
}

// unbegun is the step of a stripe whose first round has not been written.
const unbegun = -1

// tryAdvance advances a stripe after the first, if nobody else is doing so.
func (s *stripe) tryAdvance() bool {
	if !s.TryLock() {
		return false
	}
	defer s.Unlock()
	if !s.busy || !s.arrived() {
		return false
	}
	if s.step == unbegun {
		s.step = 0
		s.publish()
	} else {
		s.advance()
	}
	w := &s.arena.workers
	w.pulse.Add(1)
	if !s.busy {
		w.open.Add(-1)
	}
	return true
}

// tendStripes advances the stripes that have no worker, and reports whether any stripe has moved.
func (a *Arena) tendStripes(firstMoved bool) bool {
	w := &a.workers
	for i := 1; i < a.plan.stripes && !firstMoved; i++ {
		if !w.present[i].Load() && a.stripes[i].tryAdvance() {
			a.summon()
			break
		}
	}
	pulse := w.pulse.Load()
	if pulse == w.seen {
		return false
	}
	w.seen, a.stamped = pulse, true
	return true
}

func (a *Arena) summon() {
	w := &a.workers
	if !w.wanted {
		return
	}
	if w.bells == nil {
		w.bells = make([]chan struct{}, a.Stripes)
		for i := 1; i < a.Stripes; i++ {
			bell := make(chan struct{}, 1)
			w.bells[i] = bell
			w.running.Go(func() {
				// The kernel would wake the worker on the core of the thread that rings.
				if cpus := a.seat.Station(i, a.Stripes); cpus != nil {
					runtime.LockOSThread() // for good: the thread ends with its worker
					cpu.Confine(cpus)
				}
				for range bell {
					a.work(i)
				}
			})
		}
	}
	for i := 1; i < a.plan.stripes; i++ {
		if !w.present[i].Load() {
			select {
			case w.bells[i] <- struct{}{}:
			default:
			}
		}
	}
}

func (a *Arena) work(index int) {
	w, s := &a.workers, &a.stripes[index]
	w.awake.Add(1)
	w.present[index].Store(true)
	for lastMove, idle := time.Now(), time.Duration(0); idle < cpu.WorkerPatience; idle = time.Since(lastMove) {
		switch {
		case s.tryAdvance():
			lastMove = time.Now()
		case idle > cpu.WorkerPatience/10:
			cpu.Yield()
		default:
			for range 4 {
				cpu.Pause()
			}
		}
	}
	w.present[index].Store(false)
	w.awake.Add(-1)
}

func (w *workers) stop() {
	for _, bell := range w.bells {
		if bell != nil {
			close(bell)
		}
	}
	w.running.Wait()
}
