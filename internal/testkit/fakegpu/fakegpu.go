// Package fakegpu is a GPU in host memory, for tests on machines without one.
//
// It is as strict as the contract in package device allows: work runs a few
// Polls late and in a shuffled order, every address is checked when it is used,
// and a device address faults if the host dereferences it. It also behaves like the
// worst of real machines: a resident kernel misses what a NIC writes, pooled memory
// faults when another GPU reads it, peer access may be granted and yet corrupt data,
// and memory must not be freed while another process has it mapped.
package fakegpu

import (
	"bytes"
	"crypto/rand"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
)

// A GPU is one opening of a fake device, like a cuda.Device.
type GPU struct {
	epoch device.Epoch // under the lock of memory; zero until it is asked for

	device.Seal
	id device.Identity

	seed                  atomic.Uint64 // of the latest Queue
	broken                atomic.Pointer[error]
	moves, folds, batches atomic.Int64
	pinned, pending       atomic.Int64
	events, resident      atomic.Int64
	peerReads, blocked    atomic.Int64
	holds                 atomic.Int64
	blocking              atomic.Bool
	lies                  atomic.Bool
	gate                  sync.RWMutex // locked while calls that can block do so

	mu       sync.Mutex
	closed   bool
	contexts int
}

// New opens the fake GPU that every process of the machine shares.
func New() *GPU {
	return open(device.Identity{UUID: [16]byte([]byte("goccl fake GPU 0")), PCI: "0000:fa:00.0"})
}

// NewOther opens a GPU of its own, which no other can Reach or Map.
func NewOther() *GPU {
	id := device.Identity{PCI: "0000:fb:00.0"}
	rand.Read(id.UUID[:])
	return open(id)
}

// peerPrefix starts the UUIDs of the GPUs that have peer access to each other.
const peerPrefix = "peer"

// NewPeer opens a GPU of its own, which others from NewPeer can Reach and Map.
func NewPeer() *GPU {
	g := NewOther()
	copy(g.id.UUID[:], peerPrefix)
	return g
}

func canReach(a, b [16]byte) bool {
	return a == b || bytes.HasPrefix(a[:], []byte(peerPrefix)) && bytes.HasPrefix(b[:], []byte(peerPrefix))
}

func open(id device.Identity) *GPU {
	g := &GPU{id: id}
	g.Seal = device.NewSeal(g)
	return g
}

// Seed picks the delays and the order of work in Queues made from now on.
func (g *GPU) Seed(seed uint64) { g.seed.Store(seed) }

// Break makes every Poll fail with cause from now on, as a faulted kernel does.
func (g *GPU) Break(cause error) { g.broken.Store(&cause) }

// CorruptPeerReads makes one byte wrong in all that g reads from another GPU. Real
// peer access does such things under an IOMMU, and no call reports it.
func (g *GPU) CorruptPeerReads() { g.lies.Store(true) }

// Block makes a Context's Alloc, Free, Pin, Map, Reach, Read, Write and Launch wait until
// release is called, as the driver's do while the program has a long kernel running.
func (g *GPU) Block() (release func()) {
	g.gate.Lock()
	g.blocking.Store(true)
	return sync.OnceFunc(func() {
		g.blocking.Store(false)
		g.gate.Unlock()
	})
}

func (g *GPU) mayBlock() {
	g.blocked.Add(1)
	defer g.blocked.Add(-1)
	g.gate.RLock()
	defer g.gate.RUnlock()
}

// Counters describes the use of a GPU by all its Contexts.
type Counters struct {
	Moves, Folds, Batches int // so far
	PeerReads             int // Moves so far that read another GPU's memory
	PinnedBytes           int // now
	Blocked               int // calls that wait for the end of a Block
	Pending               int // Moves and Folds that have not run yet
	Events                int // recorded and not released
	Resident              int // resident Queues that have had work since their last Rest
	Holds                 int // reserved and not forgotten
	Contexts              int // attached and not closed
}

// Counters returns the current counts.
func (g *GPU) Counters() Counters {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Counters{
		Moves: int(g.moves.Load()), Folds: int(g.folds.Load()), Batches: int(g.batches.Load()),
		PeerReads: int(g.peerReads.Load()), Blocked: int(g.blocked.Load()),
		PinnedBytes: int(g.pinned.Load()), Pending: int(g.pending.Load()),
		Events: int(g.events.Load()), Resident: int(g.resident.Load()), Holds: int(g.holds.Load()), Contexts: g.contexts,
	}
}

// Identity implements device.GPU.
func (g *GPU) Identity() device.Identity { return g.id }

var errClosed = fault.Invalidf("fakegpu: the device is %w", fault.ErrClosed)

// Attach implements device.GPU.
func (g *GPU) Attach() (device.Context, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, errClosed
	}
	g.contexts++
	return &context{gpu: g}, nil
}

// Close frees the GPU's buffers, as soon as its Contexts are closed too.
func (g *GPU) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.freeIfUnused()
	return nil
}

func (g *GPU) detach() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.contexts--
	g.freeIfUnused()
}

func (g *GPU) freeIfUnused() {
	if g.closed && g.contexts == 0 {
		_, _ = memory.remove(g.owns) // a program's buffers are never shared
	}
}
