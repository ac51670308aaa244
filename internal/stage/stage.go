// Package stage owns what one rank keeps on its GPU: a work queue, and bounded
// pools of slots through which bytes pass between the GPU and the links.
package stage

import (
	"errors"
	"fmt"
	"math"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fifo"
)

const (
	// InSlot is the size of a slot of pinned memory that one chunk arrives in.
	InSlot = 512 << 10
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

// A Stager is not safe for concurrent use.
type Stager struct {
	device.Context
	Identity device.Identity

	// Out and In are pinned memory. They are separate so that sends, which wait
	// for their receivers, can never hold the slots that receives need.
	Out, In Pool
	// Outbox is GPU memory for sends that bypass the host.
	Outbox     Pool
	OutboxSize int

	queue      device.Queue
	newest     device.Ticket
	done       device.Ticket
	err        error
	outboxAddr uintptr
	mappings   [][]byte
	releases   fifo.Queue[release]
	numa       int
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
	s := &Stager{Context: ctx, Identity: gpu.Identity(), OutboxSize: opts.OutboxBytes, numa: opts.NUMA}
	if s.queue, err = ctx.NewQueue(opts.Queue); err != nil {
		return nil, errors.Join(err, ctx.Close())
	}
	s.Out = Pool{size: OutSlot, room: opts.PinnedBytes / 2 / OutSlot, grow: s.pinSlab}
	s.In = Pool{size: InSlot, room: opts.PinnedBytes / 2 / InSlot, grow: s.pinSlab}
	s.Outbox = Pool{size: GPUSlot, room: s.OutboxSize / GPUSlot, grow: s.cutOutbox}
	return s, nil
}

// Move queues m.
func (s *Stager) Move(m device.Move) device.Ticket {
	if s.err == nil {
		s.newest = s.queue.Move(m)
	}
	return s.newest
}

// Fold queues f.
func (s *Stager) Fold(f device.Fold) device.Ticket {
	if s.err == nil {
		s.newest = s.queue.Fold(f)
	}
	return s.newest
}

// Done reports whether the work behind t was over at the last Poll.
func (s *Stager) Done(t device.Ticket) bool { return t <= s.done }

// Busy reports whether work is queued or running.
func (s *Stager) Busy() bool { return s.done < s.newest }

// Err returns the failure after which the GPU runs no more of this rank's work.
func (s *Stager) Err() error { return s.err }

// Poll submits queued work and reports whether any has finished. When it fails,
// every Ticket counts as done, and the caller must fail whatever relied on one.
func (s *Stager) Poll() (bool, error) {
	if !s.Busy() {
		return false, nil
	}
	done, err := s.queue.Poll()
	if err != nil {
		s.err, done = fmt.Errorf("GPU %s: %w", s.Identity.PCI, err), math.MaxUint64
	}
	if done == s.done {
		return false, nil
	}
	s.done = done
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
	if r.after = s.newest; s.Busy() {
		s.releases.Push(r)
	} else {
		r.run()
	}
}

// Rest lets a resident kernel leave.
func (s *Stager) Rest() { s.queue.Rest() }

// Close waits for the GPU and frees everything.
func (s *Stager) Close() error {
	err := s.Context.Close()
	for s.releases.Len() > 0 {
		s.releases.Pop().run()
	}
	for _, m := range s.mappings {
		err = errors.Join(err, unmap(m))
	}
	return err
}
