package unpack

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goccl/goccl/cuda/internal/driver"
)

const (
	residentEntries = 1 << 12
	residentBlocks  = 8  // a power of two
	residentWarps   = 16 // in a block: kResidentWarps in kernels/batch.cuh

	// The resident kernel has only a few multiprocessors, so it gets jobs and
	// batches up to these sizes. A launch takes the rest.
	residentJobBytes   = 256 << 10
	residentBatchBytes = 4 << 20

	// Freeing memory or synchronising the device waits for running kernels.
	// These times bound that wait when the kernel has no work, when the rank has
	// called Rest as well, and when the work never stops.
	idleTime = 250 * time.Microsecond
	restTime = 20 * time.Microsecond
	lifeTime = 5 * time.Millisecond
)

// mailbox is Mailbox in kernels/unpack.cu.
type mailbox struct {
	doorbell atomic.Uint64
	_        [120]byte
	status   atomic.Uint64
	_        [120]byte
}

// residenceArg is Residence in kernels/unpack.cu.
type residenceArg struct {
	ring                            ringArg
	mailboxes, progress             uintptr
	end, generation                 uint32
	idleNanos, restNanos, lifeNanos uint32
}

// A resident serves its ring with a kernel that stays on the GPU and watches
// its doorbells.
//
// A block may leave at any time, even just as work is published for it. That
// loses nothing: it says so in its status, and the host then dismisses its
// generation and launches the next, in which each block resumes where its
// predecessor stopped.
type resident struct {
	ring
	kernel    driver.Kernel
	stream    driver.Stream
	mailboxes []mailbox
	residence residenceArg
	resting   bool
	stranded  bool // a block has left with work undone
}

func newResident(t *driver.Thread, res *resources, k *Kernels) *resident {
	r := &resident{
		ring:   ring{entries: pinned[descriptor](res, t, residentEntries), warps: residentBlocks * residentWarps},
		kernel: k.resident, stream: res.stream(t), mailboxes: pinned[mailbox](res, t, residentBlocks),
	}
	// Generation 0 has left, as the zeroed mailboxes say.
	r.residence = residenceArg{
		ring: r.arg(), mailboxes: addressOf(r.mailboxes), progress: res.counters(t, residentBlocks, r.stream),
		idleNanos: uint32(idleTime), restNanos: uint32(restTime), lifeNanos: uint32(lifeTime),
	}
	return r
}

func (r *resident) hasLeft(status uint64) bool { return uint32(status>>32) == r.residence.generation }

// unfinished returns how far before end the first unfinished position of block b, of so many, lies.
func unfinished(b, blocks int, status, end uint64) uint64 {
	done := uint32(status)
	next := done + (uint32(b)-done)&uint32(blocks-1)
	return uint64(max(int32(uint32(end)-next), 0))
}

func (r *resident) reap(driver.Context) error {
	var behind uint64
	for b := range r.mailboxes {
		status := r.mailboxes[b].status.Load()
		if n := unfinished(b, residentBlocks, status, r.submitted); n > 0 {
			behind = max(behind, n)
			r.stranded = r.stranded || r.hasLeft(status)
		}
	}
	r.finished = r.submitted - behind
	return nil
}

func (r *resident) submit(ctx driver.Context) error {
	if r.added == r.submitted && !r.stranded {
		return nil
	}
	first := r.submitted
	r.submitted, r.stranded = r.added, false
	if r.complete() {
		r.notify(first)
		return nil
	}
	const lastGeneration = 1<<31 - 1
	r.residence.generation = r.residence.generation%lastGeneration + 1
	r.residence.end = uint32(r.submitted)
	r.notify(first)
	return ctx.Do(func(t *driver.Thread) error {
		return t.Launch(r.kernel, residentBlocks, residentWarps*warpThreads, r.stream, unsafe.Pointer(&r.residence))
	})
}

// complete reports whether no block of the current generation has left.
func (r *resident) complete() bool {
	for b := range r.mailboxes {
		if r.hasLeft(r.mailboxes[b].status.Load()) {
			return false
		}
	}
	return true
}

// notify rings every doorbell, starting with the block that takes position first.
func (r *resident) notify(first uint64) {
	bell := uint64(r.residence.generation)<<33 | uint64(uint32(r.submitted))
	if r.resting {
		bell |= 1 << 32
	}
	for i := range uint64(residentBlocks) {
		r.mailboxes[(first+i)%residentBlocks].doorbell.Store(bell)
	}
}

func (r *resident) rest() {
	if !r.resting {
		r.resting = true
		r.notify(0)
	}
}
