package arena

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// A stripe is one series of rounds. The first belongs to the Arena's caller. Whoever holds
// the lock of another may advance it.
type stripe struct {
	sync.Mutex
	arena   *Arena
	buffers [2][]*buffer // by the parity of the round, and by member
	round   uint32       // the last that this member has stamped
	missing Set          // the members whose stamps of it have not been seen

	busy     bool
	from, to int // the stripe's part of a share
	step     int // the rounds of this call that are over

	parts  [][]byte       // the inputs of a reduction
	joined [16 << 10]byte // short runs of a list, on their way to a buffer

	_ [2 * lineSize]byte // keeps the stripes of different cores apart
}

// partsPadding keeps the parts of different stripes two cache lines apart. They are written for each run of a list.
const partsPadding = 2*lineSize/int(unsafe.Sizeof([]byte{})) + 1

func (s *stripe) current() []*buffer { return s.buffers[s.round%2] }

func (s *stripe) next() []*buffer { return s.buffers[(s.round+1)%2] }

// data returns n bytes of a buffer, from the start of one of its pieces.
func (s *stripe) data(b *buffer, piece, n int) []byte {
	p := &s.arena.plan
	if p.small {
		return b.small[piece*p.piece:][:n]
	}
	return b.large[piece*p.piece:][:n]
}

// extent returns the part of a share that a step covers. With foldAndShare that is
// one piece for each member. With other patterns, member is 0.
func (s *stripe) extent(step, member int) (offset, n int) {
	p := &s.arena.plan
	offset = s.from + step*p.advance + member*p.piece
	return offset, max(0, min(p.piece, s.to-offset))
}

func (s *stripe) begin(index int) {
	p := &s.arena.plan
	s.from, s.to = min(index*p.length, p.share), min((index+1)*p.length, p.share)
	s.busy, s.step = true, 0
}

// arrived reports whether all members have stamped the round.
func (s *stripe) arrived() bool {
	// No branch depends on a stamp, so that the cache misses overlap.
	buffers, missing := s.current(), Set(0)
	for left := s.missing; left != 0; left &= left - 1 {
		member := bits.TrailingZeros64(uint64(left))
		var late Set
		if buffers[member].stamp.Load() != s.round {
			late = 1
		}
		missing |= late << member
	}
	s.missing = missing
	return missing == 0
}

// advance ends a round that has arrived, and starts the next if there is one.
func (s *stripe) advance() {
	s.read()
	s.step++
	ahead := s.step
	if s.arena.plan.pattern == foldAndShare {
		ahead-- // the results follow a round behind
	}
	s.busy = s.from+ahead*s.arena.plan.advance < s.to
	if s.busy {
		s.publish()
	}
}

// publish writes and stamps this member's part of the next round.
func (s *stripe) publish() {
	a := s.arena
	mine := s.next()[a.self]
	if !a.call.Decline {
		s.write(mine)
	}
	s.round++
	s.missing = a.others
	mine.stamp.Store(s.round)
}

func (s *stripe) write(mine *buffer) {
	a := s.arena
	p, src := &a.plan, a.call.Src
	offset, n := s.extent(s.step, 0)
	switch {
	case p.pattern == foldAndShare:
		for member := range a.others.All {
			offset, n := s.extent(s.step, member)
			s.load(s.data(mine, member, n), src, offset)
		}
	case p.pattern == broadcast && int(a.call.Sig.Root) != a.self:
	case p.pattern != scatter && p.pattern != scatterAndFold:
		s.load(s.data(mine, 0, n), src, offset)
	case n == p.share && n < 1<<10: // one copy is quicker than many short ones
		s.load(s.data(mine, 0, src.Len), src, 0)
	default:
		for member := range a.others.All {
			s.load(s.data(mine, member, n), src, member*p.share+offset)
		}
	}
}

func (s *stripe) read() {
	a := s.arena
	p, c, buffers := &a.plan, &a.call, s.current()
	offset, n := s.extent(s.step, 0)
	switch p.pattern {
	case gather:
		s.copyOwn(a.self*p.share+offset, offset, n)
		for member := range s.inTurn {
			s.store(member*p.share+offset, s.data(buffers[member], 0, n))
		}
	case scatter:
		s.copyOwn(a.self*p.share+offset, a.self*p.share+offset, n)
		for member := range s.inTurn {
			s.store(member*p.share+offset, s.data(buffers[member], a.self, n))
		}
	case broadcast:
		if root := int(c.Sig.Root); root != a.self {
			s.store(offset, s.data(buffers[root], 0, n))
		}
	case gatherAndFold:
		s.foldInto(offset, 0, c.Src.Sub(offset, n))
	case scatterAndFold:
		s.foldInto(offset, a.self, c.Src.Sub(a.self*p.share+offset, n))
	case foldAndShare:
		for member := range s.inTurn {
			if offset, n := s.extent(s.step-1, member); s.step > 0 {
				s.store(offset, s.data(buffers[member], member, n))
			}
		}
		offset, n := s.extent(s.step, a.self)
		result := s.data(s.next()[a.self], a.self, n)
		s.fold(span.Of(result), a.self, c.Src.Sub(offset, n), false)
		s.store(offset, result)
	}
}

// inTurn yields the other members, starting after this one so that not all read the same cache at once.
func (s *stripe) inTurn(yield func(int) bool) {
	a := s.arena
	for member := a.self + 1; member != a.self+a.Members; member++ {
		wrapped := member
		if wrapped >= a.Members {
			wrapped -= a.Members
		}
		if !yield(wrapped) {
			return
		}
	}
}

// load fills p, in this member's buffer, from an offset of src.
func (s *stripe) load(p []byte, src span.Span, offset int) {
	switch from := src.Sub(offset, len(p)); {
	case from.List == nil:
		reduce.Copy(p, from.Bytes())
	case from.List.MeanRun() >= len(s.joined)/4:
		from.Gather(p, reduce.Copy)
	default: // a short copy would first fetch each line of p from the cores that have read it
		for done := 0; done < len(p); done += len(s.joined) {
			block := from.Sub(done, min(len(s.joined), len(p)-done))
			block.Gather(s.joined[:], reduce.Copy)
			reduce.Copy(p[done:], s.joined[:block.Len])
		}
	}
}

// store puts p at an offset of the call's Dst.
func (s *stripe) store(offset int, p []byte) {
	c := &s.arena.call
	if c.Dst.List == nil && !c.Cold {
		reduce.Copy(c.Dst.Sub(offset, len(p)).Bytes(), p)
		return
	}
	target := stage.Target{Buf: c.Dst, Cold: c.Cold}
	target.Store(offset, p)
}

// copyOwn copies this member's own piece from Src to Dst, unless it is there already.
func (s *stripe) copyOwn(to, from, n int) {
	c := &s.arena.call
	if dst, src := c.Dst.Sub(to, n), c.Src.Sub(from, n); dst.Front().Start() != src.Front().Start() {
		stage.Copy(dst, src, c.Cold)
	}
}

// foldInto is fold with the result at an offset of Dst.
func (s *stripe) foldInto(offset, piece int, own span.Span) {
	c := &s.arena.call
	s.fold(c.Dst.Sub(offset, own.Len), piece, own, c.Cold)
}

// fold reduces one piece of every other member's buffer, and own in this member's place.
func (s *stripe) fold(out span.Span, piece int, own span.Span, cold bool) {
	if out.List == nil && own.List == nil {
		s.foldRun(out.Bytes(), piece, 0, own.Bytes(), cold)
		return
	}
	outs, owns := out.Cursor(), own.Cursor()
	for done := 0; done < own.Len; {
		n := owns.Contiguous(outs.Contiguous(own.Len - done))
		s.foldRun(outs.Take(n).Bytes(), piece, done, owns.Take(n).Bytes(), cold)
		done += n
	}
}

// foldRun is fold for contiguous memory, from an offset in the piece.
func (s *stripe) foldRun(out []byte, piece, offset int, own []byte, cold bool) {
	a := s.arena
	if len(out) == 0 {
		return
	}
	parts := s.parts[:0]
	for _, b := range s.current() {
		parts = append(parts, s.data(b, piece, offset+len(out))[offset:])
	}
	parts[a.self] = own
	switch sig := &a.call.Sig; {
	case sig.Op == elem.Avg:
		reduce.Fold(sig.Type, sig.Op, out, parts, a.Members)
	case cold && len(parts) == 2 && &out[0] != &own[0]:
		reduce.Streaming(sig.Type, sig.Op)(unsafe.Pointer(&out[0]), unsafe.Pointer(&parts[0][0]), unsafe.Pointer(&parts[1][0]), len(out))
	default:
		reduce.Fold(sig.Type, sig.Op, out, parts, 1)
	}
	parts[a.self], s.parts = nil, parts // or it would keep the caller's memory alive
}
