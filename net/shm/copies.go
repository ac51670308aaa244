package shm

import (
	"runtime"
	"sync/atomic"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

const (
	// maxCopies is how many copies of one direction workers may have at once: those of a full ring.
	maxCopies = 32
	// neglect is how many polls in vain show that the workers have lost their cores.
	neglect = 64
)

// A chunkCopy is one job for a worker. It moves a chunk into the ring or out of it.
type chunkCopy struct {
	done atomic.Bool
	cell uint32 // the position of the cell that it belongs to
	body []byte // the chunk, in the ring

	// For the writer.
	piece  *link.Piece
	from   span.Span
	stamp  *atomic.Uint32
	copied atomic.Bool // it is about to be stamped, or has been

	// For the reader.
	landing link.Landing
}

func (c *chunkCopy) run() {
	if c.landing != nil {
		c.landing.Write(0, c.body)
	} else {
		c.from.Gather(c.body, reduce.Copy)
		c.copied.Store(true)
		c.stamp.Store(c.cell + 1)
	}
	c.done.Store(true)
}

// A copyQueue holds the copies of one direction. The Link queues and retires them in the
// ring's order, under the engine's lock. In between, any worker or the Link itself takes
// each and runs it. The counters only rise. A nil copyQueue is empty.
type copyQueue struct {
	copies [maxCopies]struct {
		chunkCopy
		_ [cellSize / 2]byte // so that workers do not share a cache line
	}
	queued, taken atomic.Uint32
	_             [cellSize - 8]byte

	crew    *cpu.Crew
	retired uint32
	inVain  int // polls since one was retired
}

func newCopyQueue(crew *cpu.Crew) *copyQueue {
	q := &copyQueue{crew: crew}
	crew.Add(q)
	return q
}

func (q *copyQueue) len() int {
	if q == nil {
		return 0
	}
	return int(q.queued.Load() - q.retired)
}

// next returns the copy to fill in before push.
func (q *copyQueue) next() *chunkCopy { return &q.copies[q.queued.Load()%maxCopies].chunkCopy }

func (q *copyQueue) push() { q.queued.Add(1) }

func (q *copyQueue) first() *chunkCopy { return &q.copies[q.retired%maxCopies].chunkCopy }

// retire forgets the first copy, which is done.
func (q *copyQueue) retire() {
	*q.first() = chunkCopy{}
	q.retired++
	q.inVain = 0
}

// Work implements cpu.Chore.
func (q *copyQueue) Work(*cpu.Worker) bool {
	for {
		next := q.taken.Load()
		if next == q.queued.Load() {
			return false
		}
		if q.taken.CompareAndSwap(next, next+1) {
			q.copies[next%maxCopies].run()
			return true
		}
	}
}

// tend wakes workers, and runs a copy itself if it is the only one or they are too few.
// It reports whether it has. Otherwise the Link stays free to queue more as soon as there is room.
func (q *copyQueue) tend() bool {
	q.crew.Summon(q.len())
	q.inVain++
	waiting := int(q.queued.Load() - q.taken.Load())
	return (q.len() == 1 || waiting > q.crew.Present() || q.inVain > neglect) && q.Work(nil)
}

// finish returns once every copy is done.
func (q *copyQueue) finish() {
	for i := range q.len() {
		for c := &q.copies[(q.retired+uint32(i))%maxCopies]; !c.done.Load(); {
			if !q.Work(nil) {
				runtime.Gosched()
			}
		}
	}
}

// close leaves the workers nothing to do with the ring.
func (q *copyQueue) close() {
	if q != nil {
		q.finish()
		q.crew.Remove(q)
	}
}
