// Package device is what the library needs from a GPU. Package cuda implements
// it on real hardware, and package fakegpu in host memory for tests.
//
// A device address is a uintptr that the host must never dereference.
package device

import (
	"reflect"
	"time"

	"github.com/goccl/goccl/internal/elem"
)

// NoStream marks a buffer on which no foreign work can be pending.
const NoStream = ^uintptr(0)

// Identity names a physical GPU.
type Identity struct {
	UUID [16]byte
	PCI  string // as sysfs spells it: 0000:04:00.0
}

// A GPU is an open device. It is safe for concurrent use.
type GPU interface {
	Identity() Identity
	// Attach returns a Context that stays usable until it is closed itself,
	// even if the program closes the GPU first.
	Attach() (Context, error)
}

// A Context is one rank's hold on a GPU. It is safe for concurrent use.
type Context interface {
	// Check reports why the range is neither live memory of this GPU nor pinned host
	// memory: pageable, freed, another GPU's, or past its allocation's end.
	// It is called for each buffer of each operation, so it is fast and does
	// not allocate on success.
	Check(addr uintptr, nbytes int) error
	// Owns reports whether the range is the front of a live buffer that the GPU has allocated for the
	// program. That spares a list of tensors a driver call for each.
	Owns(addr uintptr, nbytes int) bool
	// Epoch stays the same for as long as all that Owns has accepted stays true.
	Epoch() Epoch
	// Allocation returns the range of the allocation at addr, if Check would judge all its
	// parts alike. Otherwise, as for a reserved range that is mapped in pieces, nbytes is zero.
	Allocation(addr uintptr) (start uintptr, nbytes int)
	// PeersCanRead reports whether another GPU's Reach covers the allocation at addr.
	// It does not cover memory from a pool or from the virtual memory calls, and a
	// kernel that read it would fault. It is as fast as Check.
	PeersCanRead(addr uintptr) bool
	// Record marks the work queued on a foreign stream so far. It does not block.
	Record(stream uintptr) (Event, error)
	// Capture returns the number of the graph capture that a foreign stream is in, or 0.
	Capture(stream uintptr) (uint64, error)
	// Launch queues a Hold, and may block while the stream has much queued. For one InGraph, it
	// returns an Event behind that.
	Launch(Launch) (Event, error)
	NewQueue(QueueOptions) (Queue, error)

	// Alloc returns page-aligned GPU memory that Share and ExportDmabuf accept.
	Alloc(nbytes int) (uintptr, error)
	// Pin locks page-aligned host memory that lies outside Go's heap, and
	// returns the address at which a Queue reaches it.
	Pin(host []byte) (uintptr, error)
	// Write and Read copy between any host memory and an Alloc, and wait for it.
	Write(addr uintptr, host []byte) error
	Read(host []byte, addr uintptr) error
	// Share returns a handle with which another process can Map an Alloc. The Alloc
	// must not be freed, not by Close either, until that process has undone its Map.
	Share(addr uintptr) (Handle, error)
	Map(Handle) (uintptr, error)
	// Reach lets a Queue use the addresses of a GPU that this process has open,
	// or says why it cannot. Reaching the Context's own GPU always succeeds.
	// Reach and Map may succeed for another GPU that then reads as wrong bytes.
	Reach(uuid [16]byte) error
	// ExportDmabuf returns a dma-buf descriptor for an Alloc. The caller closes it.
	ExportDmabuf(addr uintptr, nbytes int) (fd int, err error)
	// Free undoes an Alloc or a Map early.
	Free(addr uintptr) error
	// Abandon makes an Alloc last as long as the process, Close notwithstanding.
	Abandon(addr uintptr) error

	// Close waits for the Context's queues, and then undoes every NewQueue,
	// Alloc, Pin and Map.
	Close() error
}

// A Handle names GPU memory across processes.
type Handle [64]byte

// An Event is a point in a foreign stream.
type Event interface {
	// Done reports, without blocking, whether the stream has passed it.
	Done() (bool, error)
	// Release recycles the Event, done or not.
	Release()
}

// QueueOptions selects how a Queue moves bytes.
type QueueOptions struct {
	// DriverCopies serves plain Moves with one driver copy per contiguous run,
	// and not with the unpack kernel.
	DriverCopies bool
	// Resident allows the kernel to stay on the GPU between batches, until Rest
	// or a short idle time. It suits only a GPU that no other process uses.
	Resident bool
	// Holds allows the methods of Holder.
	Holds bool
}

// A Move is a fragment descriptor. With Op zero it copies Len bytes from Src to
// Dst, at any length and alignment. Otherwise it sets Dst = With Op Src over
// whole elements of Type: Dst and With are then aligned to the element and may
// be equal, Src has any alignment, and Avg acts as Sum. Each address is GPU
// memory or pinned host memory.
type Move struct {
	Dst, Src, With uintptr
	Len            int
	Type           elem.Type
	Op             elem.Op
	// FromNIC must be set if a NIC wrote Src. On some GPUs a kernel that is
	// already running can miss such writes, and read what was there before.
	FromNIC bool
	// Whole is set in one of many short Moves that together are a large one, to its length.
	// What counts for them is the rate, and not how soon the first is done.
	Whole int
}

// A Fold sets Dst to the reduction of Srcs, left to right, over Len bytes of
// aligned elements. Narrow floats accumulate in float32 and are rounded once.
// A Divisor above 1 divides the result before that rounding. Dst may equal any
// one of Srcs, and Avg acts as Sum.
type Fold struct {
	Dst     uintptr
	Srcs    []uintptr
	Len     int
	Type    elem.Type
	Op      elem.Op
	Divisor int
	Whole   int // as in a Move
}

// A Run is the place of one among many Moves or Folds that are otherwise alike.
type Run struct {
	Dst, Src, With uintptr // a Fold has only the first
	Len            int
}

// A Ticket numbers a Queue's batches from 1.
type Ticket uint64

// A Queue runs work on the GPU in batches. Nothing is ordered, within a batch or
// between batches: whoever needs a result waits for its Ticket first. One
// goroutine at a time may use a Queue, from any thread. No method waits for the
// GPU, except one that fails, and none allocates in a steady state: work that does
// not fit in the descriptor ring is held back and submitted by later calls of Poll.
type Queue interface {
	// Move adds to the open batch and returns that batch's Ticket.
	Move(Move) Ticket
	// Fold does likewise. It does not keep Srcs.
	Fold(Fold) Ticket
	// Moves is Move at each of one or more Runs, for much less of the host's time.
	Moves(like Move, runs []Run) Ticket
	// Folds is likewise. Its Srcs are those of each Run in turn, which have equally many.
	Folds(like Fold, runs []Run) Ticket
	// Poll submits the open batch, if any, and returns the Ticket up to which
	// all batches have finished, with their writes visible to the host, to every
	// stream and to other processes. After an error no more work runs.
	Poll() (Ticket, error)
	// Rest tells a resident kernel to leave once the submitted work is done.
	Rest()
	Holder
}

// Await polls q until ticket is finished, for callers that may block.
func Await(q Queue, ticket Ticket) error {
	// Most work ends sooner than the shortest sleep would.
	const spin, nap = time.Millisecond, 50 * time.Microsecond
	for start := time.Now(); ; {
		if done, err := q.Poll(); err != nil || done >= ticket {
			return err
		}
		if time.Since(start) > spin {
			time.Sleep(nap)
		}
	}
}

// Provider is the sealed interface behind mem.Device.
type Provider interface{ gpu() GPU }

// Seal makes the struct that embeds it a Provider without exporting a method.
type Seal struct{ sealed GPU }

// NewSeal returns a Seal around g.
func NewSeal(g GPU) Seal { return Seal{g} }

func (s Seal) gpu() GPU { return s.sealed }

// Of returns the GPU behind p, or nil if p is a nil pointer.
func Of(p Provider) GPU {
	if v := reflect.ValueOf(p); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return p.gpu()
}
