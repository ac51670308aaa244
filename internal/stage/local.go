package stage

import (
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/span"
)

// Copy copies src to dst, both within the GPU's reach.
func (s *Stager) Copy(dst, src span.Span) device.Ticket {
	var like device.Move
	if isPaged(dst) || isPaged(src) { // long runs are better off one by one, since a copy engine may take them
		like.Whole = src.Len
	}
	return s.moveAlong(walk{buf: dst.Cursor()}, src, like)
}

// wholeOf returns device.Move.Whole for a kernel's work on s. A long list is best done by one
// launch, like a buffer of its length.
func wholeOf(s span.Span) int {
	const leastBytes = 256 << 10
	if s.List != nil && s.Len >= leastBytes {
		return s.Len
	}
	return 0
}

// isPaged reports whether s is a long list of many runs.
func isPaged(s span.Span) bool {
	const leastRuns = 16
	return wholeOf(s) > 0 && s.Len >= leastRuns*s.List.MeanRun()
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
		done += n
		if gpu == nil {
			f.onHost(outs.Take(n))
			continue
		}
		gpu.runs = append(gpu.runs, device.Run{Dst: outs.TakeAddr(n), Len: n})
		for i := range f.cursors {
			f.gpu = append(f.gpu, f.cursors[i].TakeAddr(n))
		}
		if done == dst.Len || len(f.gpu) >= maxRuns {
			ticket = gpu.foldRuns(device.Fold{Srcs: f.gpu, Type: f.Type, Op: f.Op, Divisor: f.Divisor, Whole: whole})
			f.gpu = f.gpu[:0]
		}
	}
	clear(f.host) // or they would keep the caller's memory alive
	clear(f.Inputs)
	clear(f.cursors)
	f.Inputs, f.cursors = f.Inputs[:0], f.cursors[:0]
	return ticket
}

// onHost folds the next stretch that is contiguous in all buffers.
func (f *Fold) onHost(out span.Span) {
	f.host = f.host[:0]
	for i := range f.cursors {
		f.host = append(f.host, f.cursors[i].Take(out.Len).Bytes())
	}
	reduce.Fold(f.Type, f.Op, out.Bytes(), f.host, f.Divisor)
}
