package cpu

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// WorkerPatience is how long a worker looks for work in vain before it sleeps.
const WorkerPatience = 300 * time.Microsecond

// roundsPerTour bounds how many moves a worker makes before it has tried every Chore.
const roundsPerTour = 16

// A Crew works on the cores that a rank has to spare. Any worker takes any Chore. A nil
// Crew has no workers.
type Crew struct {
	size    int
	aside   int  // of those, the workers that are not to be woken
	urgent  bool // see SetUrgent
	bell    chan struct{}
	workers sync.WaitGroup
	// A worker is awake from when it is summoned, and present once it has a core.
	awake, present atomic.Int32

	mu     sync.Mutex
	chores atomic.Pointer[[]Chore]
}

// A Chore is a source of work, such as a socket. Several workers may call it at once.
type Chore interface {
	// Work does a little, and reports whether there was anything to do.
	Work(*Worker) bool
}

// A Worker is what one of a Crew's goroutines has to itself.
type Worker struct{ scratch []byte }

// Scratch returns memory that stays in the worker's cache.
func (w *Worker) Scratch(size int) []byte {
	if len(w.scratch) < size {
		w.scratch = make([]byte, size)
	}
	return w.scratch[:size]
}

// StartCrew starts so many workers. They stay on the CPUs, if any are given.
func StartCrew(size int, cpus []int) *Crew {
	if size == 0 {
		return nil
	}
	c := &Crew{size: size, bell: make(chan struct{}, size)}
	c.chores.Store(new([]Chore))
	for i := range size {
		c.workers.Go(func() {
			if len(cpus) > 0 {
				runtime.LockOSThread() // for good: the thread ends with its worker
				Confine(cpus)
			}
			var w Worker
			for range c.bell {
				c.present.Add(1)
				c.work(i, &w)
				c.present.Add(-1)
				c.awake.Add(-1)
			}
		})
	}
	return c
}

// Stop ends the workers of a Crew that has no Chores left.
func (c *Crew) Stop() {
	if c != nil {
		close(c.bell)
		c.workers.Wait()
	}
}

func (c *Crew) work(turn int, w *Worker) {
	for round, lastMove := 1, time.Now(); ; round++ {
		moved := false
		chores := *c.chores.Load()
		// After a move it goes back to its own Chore, which is warm here. Now and then it
		// visits them all, so that those which always have work do not starve the rest.
		for i := 0; i < len(chores) && (!moved || round%roundsPerTour == 0); i++ {
			moved = chores[(turn+i)%len(chores)].Work(w) || moved
		}
		switch idle := time.Since(lastMove); {
		case moved:
			lastMove = lastMove.Add(idle)
		case idle > WorkerPatience:
			return
		default:
			// Long pauses leave the core to its other hardware thread, and the sockets to their senders.
			for range 64 {
				Pause()
			}
			if idle > WorkerPatience/10 {
				Yield()
			}
		}
	}
}

// Summon wakes workers for so many jobs. One job is not worth a wake-up. Its callers take turns.
func (c *Crew) Summon(jobs int) {
	for c != nil && jobs > 1 && int(c.awake.Load()) < min(jobs, c.size-c.aside) {
		c.awake.Add(1)
		c.bell <- struct{}{}
	}
}

// SetAside leaves so many of the Crew's cores to other threads, once their workers sleep. Its callers
// take turns with those of Summon.
func (c *Crew) SetAside(cores int) {
	if c != nil && c.aside != cores { // a store would take the cache line from the workers
		c.aside = cores
	}
}

// Working reports whether any worker is awake.
func (c *Crew) Working() bool { return c != nil && c.awake.Load() > 0 }

// SetUrgent says whether the caller has other work that cannot wait for as long as a job takes. Its
// callers take turns with those of NeedsHelp.
func (c *Crew) SetUrgent(urgent bool) {
	if c != nil && c.urgent != urgent {
		c.urgent = urgent
	}
}

// NeedsHelp reports whether the caller should join in on so many jobs. Nobody polls meanwhile, so
// the workers must be far behind. Urgent work would lose more than a large Crew gains.
func (c *Crew) NeedsHelp(jobs int) bool {
	const large = 4
	return jobs > 2*c.Present() && (!c.urgent || c.awake.Load() < large)
}

// Present counts the workers that are looking for work or doing it.
func (c *Crew) Present() int { return int(c.present.Load()) }

// Add gives the workers a Chore.
func (c *Crew) Add(chore Chore) {
	c.change(func(chores []Chore) []Chore { return append(chores, chore) })
}

// Remove takes a Chore away. Workers that are about to call it may still do so.
func (c *Crew) Remove(chore Chore) {
	c.change(func(chores []Chore) []Chore {
		return slices.DeleteFunc(chores, func(other Chore) bool { return other == chore })
	})
}

func (c *Crew) change(edit func([]Chore) []Chore) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		chores := edit(slices.Clone(*c.chores.Load()))
		c.chores.Store(&chores)
	}
}
