// Package stage puts bytes where a call needs them, on the host or on a GPU. A
// [Stager] owns what one engine keeps on its GPU: a work queue, and bounded pools of
// slots through which bytes pass between the GPU and the links.
package stage

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
)

const (
	// InSlot is the size of a slot of pinned memory that one chunk arrives in.
	InSlot = link.MaxChunk
	// OutSlot is that of one that the GPU copies into. The GPU loses about 20 µs
	// between copies, so it needs large ones to keep up with the network.
	OutSlot = 2 << 20
	// GPUSlot is the size of a slot of GPU memory. Ranks that share a GPU take
	// turns on it, so each turn should move a lot.
	GPUSlot = 4 << 20
)

// Options configures a Stager.
type Options struct {
	Queue       device.QueueOptions
	PinnedBytes int
	OutboxBytes int // a multiple of GPUSlot
	NUMA        int // the node for pinned memory, or -1 for any
}

// A Stager implements link.GPU. Only its Context, Identity, Outbox, CheckBuffer and the methods
// for patterns are safe for concurrent use.
type Stager struct {
	device.Context
	queue    device.Queue
	identity device.Identity

	// out and in are pinned memory. They are separate so that sends, which wait
	// for their receivers, can never hold the slots that receives need.
	out, in pool
	// gpuOut is GPU memory for sends that bypass the host.
	gpuOut pool

	runs      []device.Run // for moveRuns or foldRuns
	newest    device.Ticket
	done      device.Ticket
	err       error
	reserved  bool  // a Hold, since the last Poll
	trouble   error // that spares the queue: see Poll
	releases  fifo.Queue[release]
	numa      int
	shared    bool // other processes take turns on the GPU
	crossings crossings
	offloads  offloads
	patterns  patterns

	memory struct {
		sync.Mutex
		outbox span.Span
		pinned [][]byte
	}
}

type release struct {
	slot  *Slot
	undo  func() // used if there is no slot
	after device.Ticket
}

func (r release) run() {
	if r.slot != nil {
		r.slot.Release()
	} else {
		r.undo()
	}
}

// New attaches to gpu.
func New(gpu device.GPU, opts Options) (*Stager, error) {
	ctx, err := gpu.Attach()
	if err != nil {
		return nil, err
	}
	s := &Stager{Context: ctx, identity: gpu.Identity(), numa: opts.NUMA, shared: !opts.Queue.Resident}
	s.memory.outbox.Len = opts.OutboxBytes
	if s.queue, err = ctx.NewQueue(opts.Queue); err == nil {
		s.patterns.queue, err = ctx.NewQueue(device.QueueOptions{DriverCopies: opts.Queue.DriverCopies})
	}
	if err != nil {
		return nil, errors.Join(err, ctx.Close())
	}
	s.out = pool{stager: s, size: OutSlot, room: opts.PinnedBytes / 2 / OutSlot, make: s.pinSlab}
	s.in = pool{stager: s, size: InSlot, room: opts.PinnedBytes / 2 / InSlot, make: s.pinSlab}
	s.gpuOut = pool{stager: s, size: GPUSlot, room: opts.OutboxBytes / GPUSlot, make: s.cutOutbox}
	return s, nil
}

// Identity names the GPU.
func (s *Stager) Identity() device.Identity { return s.identity }

// maxRuns bounds the Runs that are gathered for one call of the queue.
const maxRuns = 256

// moveRuns queues a Move at each of the gathered Runs.
func (s *Stager) moveRuns(like device.Move) device.Ticket {
	if s.err == nil {
		s.newest = s.queue.Moves(like, s.runs)
	}
	s.runs = s.runs[:0]
	return s.newest
}

// foldRuns does likewise.
func (s *Stager) foldRuns(like device.Fold) device.Ticket {
	if s.err == nil {
		s.newest = s.queue.Folds(like, s.runs)
	}
	s.runs = s.runs[:0]
	return s.newest
}

// Done reports whether the work behind t was over at the last Poll.
func (s *Stager) Done(t device.Ticket) bool { return t <= s.done }

// Busy reports whether work is queued or running.
func (s *Stager) Busy() bool { return s.done < s.newest }

// Pending reports whether a later Poll may have something to do.
func (s *Stager) Pending() bool {
	return s.Busy() || s.offloads.open > 0 || s.trouble != nil || s.queue.Holding()
}

// Err returns the failure after which the GPU runs no more of this rank's work.
func (s *Stager) Err() error { return s.err }

// Poll submits queued work and reports whether any has finished. On an error the caller
// must fail whatever relies on the GPU. If Err returns it too, every Ticket counts as
// done. Otherwise memory could not be had or a stream has failed, and the GPU goes on.
func (s *Stager) Poll() (bool, error) {
	collected := s.offloads.open > 0 && s.offloads.collect() || s.reserved
	s.reserved, s.crossings.outbound = false, 0
	if trouble := s.trouble; trouble != nil || !s.Busy() && !s.queue.Holding() {
		s.trouble = nil
		return collected, trouble
	}
	done, err := s.queue.Poll()
	if err != nil {
		s.err, done = fmt.Errorf("GPU %s: %w", s.identity.PCI, err), math.MaxUint64
	}
	if done == s.done {
		return collected, nil
	}
	s.done = done
	s.crossings.retire(done)
	for s.releases.Len() > 0 && s.Done(s.releases.At(0).after) {
		s.releases.Pop().run()
	}
	return true, s.err
}

// ReleaseLater releases slot once all work queued so far is done.
func (s *Stager) ReleaseLater(slot *Slot) { s.later(release{slot: slot}) }

// Later calls undo once all work queued so far is done.
func (s *Stager) Later(undo func()) { s.later(release{undo: undo}) }

func (s *Stager) later(r release) {
	r.after = s.newest
	if s.Busy() {
		s.releases.Push(r)
	} else {
		r.run()
	}
}

// Rest lets a resident kernel leave.
func (s *Stager) Rest() { s.queue.Rest() }

// Close waits for the GPU and frees everything.
func (s *Stager) Close() error {
	// What waits for the queue comes before the freeing: a peer may have the outbox mapped.
	// An offload may be waiting for a Hold, which only Poll releases.
	for s.Busy() || s.offloads.open > 0 {
		if moved, _ := s.Poll(); !moved { // a failure ends the work too
			time.Sleep(50 * time.Microsecond)
		}
	}
	err := s.Context.Close()
	for _, m := range s.memory.pinned {
		err = errors.Join(err, unmap(m))
	}
	return err
}
