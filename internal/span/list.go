package span

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A List is runs of contiguous memory that count as one sequence of bytes. The runs
// are all on the host or all on one GPU, and hold whole elements. A List never changes.
type List struct {
	runs    []Span
	ends    []int // the offset at which each run ends
	onGPU   bool
	streams []uintptr // see View.Streams

	// Only checks for overlap need the runs in address order, so that is found on demand.
	sorting   sync.Once
	byAddress []int32
	disjoint  bool

	bounding sync.Once
	from, to uintptr

	// Owned is the last device.Epoch in which all the runs were found to be their GPU's own buffers.
	Owned atomic.Uint64
}

// Join returns the Span of all the parts' bytes, in order. It is a list unless at most
// one run holds them. Runs that touch stay apart, as they may be different allocations.
func Join(parts []Span, streams []uintptr) Span {
	l := &List{runs: make([]Span, 0, len(parts)), ends: make([]int, 0, len(parts)), streams: streams}
	total := 0
	for _, part := range parts {
		for _, run := range part.Runs {
			total += run.Len
			l.runs, l.ends = append(l.runs, run), append(l.ends, total)
		}
	}
	switch {
	case total == 0:
		return Span{}
	case len(l.runs) == 1 && len(streams) == 0:
		return l.runs[0]
	}
	l.onGPU = l.runs[0].OnGPU()
	return Span{Len: total, List: l}
}

// Len returns the bytes in all the runs.
func (l *List) Len() int { return l.ends[len(l.ends)-1] }

// MeanRun returns the average length of the runs.
func (l *List) MeanRun() int { return l.Len() / len(l.ends) }

// Bounds returns the lowest address of the runs, and the end of the highest.
func (l *List) Bounds() (from, to uintptr) {
	l.bounding.Do(func() {
		l.from = l.runs[0].Start()
		for _, run := range l.runs {
			l.from, l.to = min(l.from, run.Start()), max(l.to, end(run))
		}
	})
	return l.from, l.to
}

// find returns the index of the run that holds an offset.
func (l *List) find(offset int) int {
	i, _ := slices.BinarySearch(l.ends, offset+1)
	return i
}

// clip returns what a Span over l has of run i, which may be nothing.
func (l *List) clip(s Span, i int) Span {
	start := l.ends[i] - l.runs[i].Len
	from, to := max(int(s.Addr), start), min(int(s.Addr)+s.Len, l.ends[i])
	return l.runs[i].Sub(from-start, max(to-from, 0))
}

// Front returns the first run of contiguous memory in s.
func (s Span) Front() Span {
	if s.List == nil {
		return s
	}
	return s.List.clip(s, s.List.find(int(s.Addr)))
}

// Runs yields each run of contiguous memory in s, with its offset in s.
func (s Span) Runs(yield func(offset int, run Span) bool) {
	if s.List == nil {
		if s.Len > 0 {
			yield(0, s)
		}
		return
	}
	for i, offset := s.List.find(int(s.Addr)), 0; offset < s.Len; i++ {
		run := s.List.runs[i]
		if offset == 0 || run.Len > s.Len-offset { // only the first and the last can be cut
			run = s.List.clip(s, i)
		}
		if !yield(offset, run) {
			return
		}
		offset += run.Len
	}
}

// Gather copies a host Span to the start of dst, with the given copy function.
func (s Span) Gather(dst []byte, copyFunc func(dst, src []byte)) {
	for offset, run := range s.Runs {
		copyFunc(dst[offset:], run.Bytes())
	}
}

// Clone returns a contiguous copy of a host Span.
func (s Span) Clone() Span {
	b := make([]byte, 0, s.Len)
	for _, run := range s.Runs {
		b = append(b, run.Bytes()...)
	}
	return Of(b)
}

// Same reports whether s and t are the same bytes in the same order, however they are cut.
func (s Span) Same(t Span) bool {
	if s.Len != t.Len || s.OnGPU() != t.OnGPU() {
		return false
	}
	for s != t {
		a, b := s.Front(), t.Front()
		if a.Start() != b.Start() {
			return s.Len == 0
		}
		n := min(a.Len, b.Len)
		s, t = s.From(n), t.From(n)
	}
	return true
}
