package stage

import (
	"unsafe"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

// A Target is a buffer that arriving bytes are stored in, or reduced into.
type Target struct {
	Buf span.Span
	// With, if not empty, makes Buf the result of With Op the bytes.
	With span.Span
	Type elem.Type
	Op   elem.Op
	// Cold says that nobody reads Buf soon, so it may bypass the cache.
	Cold bool
}

// Reduces reports whether the bytes are reduced.
func (t *Target) Reduces() bool { return t.With.Len > 0 }

// Sub returns the Target of n bytes from offset.
func (t *Target) Sub(offset, n int) Target {
	sub := *t
	sub.Buf = t.Buf.Sub(offset, n)
	if t.Reduces() {
		sub.With = t.With.Sub(offset, n)
	}
	return sub
}

// A walk goes through the stretches that are contiguous in both Buf and With.
type walk struct {
	buf, with span.Cursor
	reduces   bool
}

// walk starts at an offset, for n bytes.
func (t *Target) walk(offset, n int) walk {
	w := walk{buf: t.Buf.Sub(offset, n).Cursor(), reduces: t.Reduces()}
	if w.reduces {
		w.with = t.With.Sub(offset, n).Cursor()
	}
	return w
}

// next returns at most n bytes.
func (w *walk) next(n int) (buf, with span.Span) {
	n = w.buf.Contiguous(n)
	if w.reduces {
		n = w.with.Contiguous(n)
		with = w.with.Take(n)
	}
	return w.buf.Take(n), with
}

// Store puts p at an offset of a Target in host memory.
func (t *Target) Store(offset int, p []byte) {
	if t.Buf.List == nil && t.With.List == nil {
		var with span.Span
		if t.Reduces() {
			with = t.With.Sub(offset, len(p))
		}
		t.storeRun(t.Buf.Sub(offset, len(p)), with, p)
		return
	}
	w := t.walk(offset, len(p))
	for len(p) > 0 {
		buf, with := w.next(len(p))
		t.storeRun(buf, with, p)
		p = p[buf.Len:]
	}
}

// storeRun fills buf from the start of p.
func (t *Target) storeRun(buf, with span.Span, p []byte) {
	switch {
	case buf.Len == 0:
	case t.Reduces() && t.Cold:
		reduce.Streaming(t.Type, t.Op)(buf.Host, with.Host, unsafe.Pointer(&p[0]), buf.Len)
	case t.Reduces():
		reduce.For(t.Type, t.Op)(buf.Host, with.Host, unsafe.Pointer(&p[0]), buf.Len)
	case t.Cold:
		reduce.CopyStreaming(buf.Bytes(), p[:buf.Len])
	default:
		reduce.Copy(buf.Bytes(), p[:buf.Len])
	}
}

// Unpack is Store for a Target on the GPU, of memory that the GPU reaches.
func (s *Stager) Unpack(t *Target, offset int, src span.Span) device.Ticket {
	return s.unpack(t, offset, src, device.Move{})
}

// UnpackBlock is Unpack for a block of a message of so many bytes. The blocks of a long message
// come together, and are cut up as the whole would be. Otherwise the GPU waits for descriptors.
func (s *Stager) UnpackBlock(t *Target, offset int, src span.Span, messageBytes int) device.Ticket {
	var like device.Move
	if messageBytes > GPUSlot {
		like.Whole = messageBytes
	}
	return s.unpack(t, offset, src, like)
}

func (s *Stager) unpack(t *Target, offset int, src span.Span, like device.Move) device.Ticket {
	like.Whole = max(like.Whole, wholeOf(t.Buf.Sub(offset, src.Len)), wholeOf(src))
	if t.Reduces() {
		like.Type, like.Op = t.Type, t.Op
	}
	return s.moveAlong(t.walk(offset, src.Len), src, like)
}

// moveAlong queues a Move for each stretch that is contiguous in both w and src.
func (s *Stager) moveAlong(w walk, src span.Span, like device.Move) (ticket device.Ticket) {
	from := src.Cursor()
	for left := src.Len; left > 0; {
		n, with := w.buf.Contiguous(from.Contiguous(left)), uintptr(0)
		if w.reduces {
			n = w.with.Contiguous(n)
			with = w.with.TakeAddr(n)
		}
		s.runs = append(s.runs, device.Run{Dst: w.buf.TakeAddr(n), Src: from.TakeAddr(n), With: with, Len: n})
		left -= n
		if left == 0 || len(s.runs) == maxRuns {
			ticket = s.moveRuns(like)
		}
	}
	return ticket
}

// Upload is Unpack for at most InSlot bytes of host memory, which it does not keep.
// It reports false if no slot is free yet.
func (s *Stager) Upload(t *Target, p []byte) (device.Ticket, bool) {
	slot := s.in.get()
	if slot == nil {
		return 0, false
	}
	reduce.Copy(slot.Host, p)
	ticket := s.Unpack(t, 0, span.Span{Addr: slot.Addr, Len: len(p)})
	s.ReleaseLater(slot)
	return ticket, true
}
