package stage

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

// Copy copies src to dst, both within the GPU's reach.
func (s *Stager) Copy(dst, src span.Span) (ticket device.Ticket) {
	whole := max(wholeOf(dst), wholeOf(src))
	to, from := dst.Cursor(), src.Cursor()
	for left := src.Len; left > 0; {
		n := from.Contiguous(to.Contiguous(left))
		ticket = s.move(device.Move{Dst: to.Take(n).Addr, Src: from.Take(n).Addr, Len: n, Whole: whole})
		left -= n
	}
	return ticket
}

// isPaged reports whether GPU work on s is best done by one launch, whose start is small
// beside so many bytes.
func isPaged(s span.Span) bool {
	const leastRuns, leastBytes = 16, 256 << 10
	return s.List != nil && s.Len >= leastBytes && s.Len >= leastRuns*s.List.MeanRun()
}

// wholeOf returns device.Move.Whole for the work on s.
func wholeOf(s span.Span) int {
	if isPaged(s) {
		return s.Len
	}
	return 0
}

// Copy copies src to dst in host memory, past the cache if dst is cold.
func Copy(dst, src span.Span, cold bool) {
	t := Target{Buf: dst, Cold: cold}
	for offset, run := range src.Runs {
		t.Store(offset, run.Bytes())
	}
}

// A Fold reduces several buffers into one, left to right, with one rounding. It
// keeps its working memory, so that using it again does not allocate.
type Fold struct {
	Type elem.Type
	Op   elem.Op
	// Divisor divides the result, if it is above 1.
	Divisor int
	// Inputs are used up by Into.
	Inputs []span.Span

	cursors []span.Cursor
	host    [][]byte
	gpu     []uintptr
}

// Into carries out f: on gpu, or on the host if that is nil.
func (f *Fold) Into(dst span.Span, gpu *Stager) (ticket device.Ticket) {
	outs, whole := dst.Cursor(), wholeOf(dst)
	for _, in := range f.Inputs {
		f.cursors, whole = append(f.cursors, in.Cursor()), max(whole, wholeOf(in))
	}
	for done := 0; done < dst.Len; {
		n := outs.Contiguous(dst.Len - done)
		for i := range f.cursors {
			n = f.cursors[i].Contiguous(n)
		}
		out := outs.Take(n)
		f.host, f.gpu = f.host[:0], f.gpu[:0]
		for i := range f.cursors {
			run := f.cursors[i].Take(n)
			if gpu == nil {
				f.host = append(f.host, run.Bytes())
			} else {
				f.gpu = append(f.gpu, run.Addr)
			}
		}
		if gpu == nil {
			reduce.Fold(f.Type, f.Op, out.Bytes(), f.host, f.Divisor)
		} else {
			ticket = gpu.fold(device.Fold{Dst: out.Addr, Srcs: f.gpu, Len: out.Len, Type: f.Type, Op: f.Op, Divisor: f.Divisor, Whole: whole})
		}
		done += out.Len
	}
	clear(f.host) // or they would keep the caller's memory alive
	clear(f.Inputs)
	clear(f.cursors)
	f.Inputs, f.cursors = f.Inputs[:0], f.cursors[:0]
	return ticket
}
