package span

import "slices"

// A Builder joins Spans one at a time, in memory that it keeps for the next list. They
// are all on the host or all on one GPU. The zero Builder is empty.
type Builder struct {
	first Span // the only part so far, for which no list is made
	list  *List
	total int
}

// Add appends a part.
func (b *Builder) Add(part Span) {
	switch {
	case part.Len == 0:
	case b.total == 0:
		b.first = part
	case b.first.Len > 0:
		b.appendRuns(b.first, 0)
		b.first = Span{}
		fallthrough
	default:
		b.appendRuns(part, b.total)
	}
	b.total += part.Len
}

// AddParts appends parts of whole, which have count elements from each of the offsets. An element
// has size bytes. It may stop early once there are more than mostRuns.
func (b *Builder) AddParts(whole Span, size int, offsets []int, count, mostRuns int) {
	n := count * size
	for len(offsets) > 0 && (whole.List != nil || b.Runs() == 0) {
		b.Add(whole.Sub(offsets[0]*size, n))
		if offsets = offsets[1:]; b.Runs() > mostRuns {
			return
		}
	}
	if len(offsets) == 0 || n == 0 {
		return
	}
	l, total := b.list, b.total
	runs, ends := slices.Grow(l.runs, len(offsets)), slices.Grow(l.ends, len(offsets))
	for _, offset := range offsets {
		total += n
		runs, ends = append(runs, whole.Sub(offset*size, n)), append(ends, total)
	}
	l.runs, l.ends, b.total = runs, ends, total
}

func (b *Builder) appendRuns(part Span, start int) {
	if b.list == nil {
		b.list = new(List)
	}
	l := b.list
	l.onGPU = part.OnGPU()
	if part.List == nil {
		l.runs, l.ends = append(l.runs, part), append(l.ends, start+part.Len)
		return
	}
	for offset, run := range part.Runs {
		l.runs, l.ends = append(l.runs, run), append(l.ends, start+offset+run.Len)
	}
}

// Len returns the number of bytes.
func (b *Builder) Len() int { return b.total }

// Runs returns the number of runs that the Builder stores.
func (b *Builder) Runs() int {
	if b.list == nil {
		return 0
	}
	return len(b.list.runs)
}

// Span returns all the parts. It lasts until the next Add or Reset.
func (b *Builder) Span() Span {
	if b.Runs() == 0 {
		return b.first
	}
	return Span{Len: b.total, List: b.list}
}

// Reset empties the Builder.
func (b *Builder) Reset() {
	b.first, b.total = Span{}, 0
	if l := b.list; l != nil {
		clear(l.runs) // or they would keep their memory alive
		*l = List{runs: l.runs[:0], ends: l.ends[:0]}
	}
}
