// Package arena runs collectives through one region of memory that all their members
// share. Bytes that many members need are written once, and a call takes one or two
// exchanges however many members there are.
//
// A call is a series of rounds. In each, a member writes its part to its own buffer, stamps
// the buffer with the round's number, waits for all the others' stamps and reads what it
// needs of their buffers. Rounds alternate between two buffers: whoever stamps a round
// has finished reading the one before, so that one's buffers are free again.
//
// A large call is cut into stripes, each with buffers and rounds of its own, so that
// spare cores can work on them side by side.
//
// Nothing here waits for another member. All methods but Close are for one goroutine at a time.
package arena

import (
	"fmt"
	"math"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/sock"
	"github.com/goccl/goccl/internal/span"
)

const (
	// bufferSize makes a round long beside the wait that ends it, and keeps both
	// buffers in the level 2 cache.
	bufferSize = 192 << 10
	lineSize   = 64
	// leastStripe is the work that is worth another core.
	leastStripe = 128 << 10
)

// A Set holds members by their indices.
type Set uint64

// All yields the members in order.
func (s Set) All(yield func(int) bool) {
	for s != 0 && yield(bits.TrailingZeros64(uint64(s))) {
		s &= s - 1
	}
}

// Has reports whether a member is in s.
func (s Set) Has(member int) bool { return s>>member&1 != 0 }

// A buffer is one member's part in a round, in shared memory.
type buffer struct {
	stamp atomic.Uint32
	// The first round of a call also says which call it is.
	seq      uint32
	sig      call.Signature
	declined bool
	_        [7]byte
	// A few bytes travel in the stamp's own pair of cache lines.
	small [2*lineSize - 32]byte
	large [bufferSize]byte
	// Without this, the same byte of all buffers would compete for one set of the cache.
	_ [4 * lineSize]byte
}

// A header starts the shared memory. The buffers follow: by member, stripe and parity.
type header struct {
	sleepers atomic.Uint64 // a Set
	_        [4*lineSize - 8]byte
}

// A Shape is what all members of an Arena agree on.
type Shape struct{ Members, Stripes int }

// Share returns the bytes of shared memory that each member brings.
func (s Shape) Share() int { return s.Stripes * 2 * int(unsafe.Sizeof(buffer{})) }

func (s Shape) size() int { return int(unsafe.Sizeof(header{})) + s.Members*s.Share() }

// An Arena is one member's view of the shared memory, and its call in progress.
type Arena struct {
	Shape
	self    int
	seat    *cpu.Seat
	others  Set
	mapping []byte
	header  *header
	stripes []stripe

	call    Call
	plan    plan
	outcome Outcome
	stamped bool // since Sleepers was last asked
	workers workers
}

// Create returns the memory of a new Arena. It lasts while it is open or mapped.
func Create(shape Shape) (*os.File, error) { return sock.SharedMemory(shape.size()) }

// Map maps the memory that Create has made, for the member self that runs at seat.
func Map(file *os.File, shape Shape, self int, seat *cpu.Seat) (*Arena, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() != int64(shape.size()) {
		return nil, fmt.Errorf("the shared memory has %d bytes, not %d", info.Size(), shape.size())
	}
	a := &Arena{Shape: shape, self: self, seat: seat, stripes: make([]stripe, shape.Stripes)}
	err = sock.Control(file, func(fd int) (err error) {
		a.mapping, err = unix.Mmap(fd, 0, shape.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		return os.NewSyscallError("mmap", err)
	})
	if err != nil {
		return nil, err
	}
	a.others = Set(math.MaxUint64) >> (engine.MaxArenaPeers - shape.Members) &^ (1 << self)
	a.header = (*header)(unsafe.Pointer(&a.mapping[0]))
	buffers := unsafe.Slice((*buffer)(unsafe.Pointer(&a.mapping[unsafe.Sizeof(header{})])), 2*shape.Members*shape.Stripes)
	for i := range a.stripes {
		s := &a.stripes[i]
		s.arena = a
		s.parts = make([][]byte, 0, shape.Members+partsPadding)
		for parity := range s.buffers {
			for member := range shape.Members {
				s.buffers[parity] = append(s.buffers[parity], &buffers[(member*shape.Stripes+i)*2+parity])
			}
			// The first to touch a page decides its NUMA node.
			clear(s.buffers[parity][self].large[:])
		}
	}
	return a, nil
}

// Close frees an Arena that has no call in progress. It may block.
func (a *Arena) Close() {
	a.workers.stop()
	_ = unix.Munmap(a.mapping)
}

// A Call is a collective on host memory, with the buffers of an engine.Call.
type Call struct {
	Seq      uint32
	Sig      call.Signature
	Dst, Src span.Span
	Bytes    int
	// Cold says that Dst is too large for the cache.
	Cold bool
	// Crowded says that the members take turns on cores. All must say the same.
	Crowded bool
	// Decline says that this member cannot take part, so that none does.
	Decline bool
}

// State says how far a call is.
type State uint8

// The states.
const (
	Running State = iota + 1
	Done
	// Declined means that a member declined. Nothing was written to Dst.
	Declined
	// Mismatched means that a member made another call. The Arena is of no more use.
	Mismatched
)

// An Outcome is a State and, after a mismatch, the other member's call.
type Outcome struct {
	State  State
	Member int
	Seq    uint32
	Sig    call.Signature
}

// Begin starts a call, once the one before is Done or Declined.
func (a *Arena) Begin(c *Call) {
	a.call, a.outcome.State = *c, Running
	a.plan.set(&a.call, a.Shape)
	s := &a.stripes[0]
	s.begin(0)
	mine := s.next()[a.self]
	mine.seq, mine.declined = c.Seq, c.Decline
	mine.sig.Set(&c.Sig)
	s.publish()
	a.stamped = true
}

// Advance does what can be done of the call without waiting, and reports whether that was anything.
func (a *Arena) Advance() (moved bool) {
	if a.outcome.State != Running {
		return false
	}
	first := &a.stripes[0]
	if first.busy && first.arrived() {
		if first.step == 0 && !a.agree() {
			return true
		}
		first.advance()
		moved, a.stamped = true, true
	}
	if a.plan.stripes > 1 {
		moved = a.tendStripes(moved) || moved
	}
	if !first.busy && a.workers.open.Load() == 0 {
		a.end(Done)
	}
	return moved
}

// agree reads the first round. If all members make this call, it opens the other stripes.
func (a *Arena) agree() bool {
	c, buffers := &a.call, a.stripes[0].current()
	declined := c.Decline
	for member, b := range buffers {
		if b.seq != c.Seq || b.sig != c.Sig && !b.sig.Matches(c.Sig) {
			a.outcome = Outcome{Member: member, Seq: b.seq, Sig: b.sig}
			a.end(Mismatched)
			return false
		}
		declined = declined || b.declined
	}
	if declined {
		a.end(Declined)
		return false
	}
	if a.plan.stripes > 1 {
		a.openStripes()
	}
	return true
}

func (a *Arena) end(state State) {
	a.outcome.State, a.stripes[0].busy = state, false
	a.call.Dst, a.call.Src = span.Span{}, span.Span{}
	if a.plan.stripes > 1 {
		// A worker may have stamped since it was last looked for.
		a.stamped, a.workers.seen = true, a.workers.pulse.Load()
		a.workers.lastUse = time.Now()
	}
}

// Outcome says how far the call is.
func (a *Arena) Outcome() *Outcome { return &a.outcome }

// Stop gives up the call. It returns once nothing uses the call's buffers.
func (a *Arena) Stop() {
	for i := range a.stripes {
		s := &a.stripes[i]
		s.Lock()
		s.busy = false
		s.Unlock()
	}
	a.end(Mismatched)
}

// Awaited returns the members that the call cannot go on without, but for the stripes that workers are at.
func (a *Arena) Awaited() Set {
	awaited, _ := a.survey()
	return awaited
}

// survey also reports whether some stripe could go on.
func (a *Arena) survey() (awaited Set, ready bool) {
	if a.outcome.State == Mismatched {
		return 1 << a.outcome.Member, false
	}
	for i := range a.plan.stripes {
		s := &a.stripes[i]
		// Waiting for a worker would put the caller to sleep. It leaves its stripe soon if that is held up.
		if a.workers.present[i].Load() || !s.TryLock() {
			ready = true
			continue
		}
		if s.busy {
			ready = s.arrived() || ready
			awaited |= s.missing
		}
		s.Unlock()
	}
	return awaited, ready
}

// Sleep asks the others for a wake-up when they next stamp a round. It reports false if
// the caller should call Advance again instead of sleeping.
func (a *Arena) Sleep() bool {
	if !a.workersRest() {
		return false
	}
	// The others look at the sleepers after each stamp, so whatever they did earlier shows now.
	a.header.sleepers.Or(1 << a.self)
	awaited, ready := a.survey()
	return awaited != 0 && !ready && a.workersRest() // one may have woken during the survey
}

func (a *Arena) workersRest() bool {
	return a.workers.awake.Load() == 0 && a.workers.pulse.Load() == a.workers.seen
}

// Sleepers returns the members that the caller has to wake, after Begin or Advance.
func (a *Arena) Sleepers() Set {
	if !a.stamped {
		return 0
	}
	a.stamped = false
	if a.header.sleepers.Load()&uint64(a.others) == 0 {
		return 0
	}
	return Set(a.header.sleepers.And(^uint64(a.others))) & a.others
}
