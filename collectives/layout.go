package collectives

import "github.com/goccl/goccl/internal/span"

// A layout is one buffer of a call, cut into blocks.
type layout struct {
	span.Span
	each, total int   // bytes in a full block, and in all blocks
	ends        []int // where each block ends, if the blocks are uneven
	origin      int   // where the buffer starts among all blocks
}

// set lays a buffer out as total bytes in blocks of each, or by counts if there are any.
func (l *layout) set(v *span.View, each, total int, counts []int, size int) {
	l.Host, l.Addr, l.Len = v.Host, v.Addr, v.Len
	l.each, l.total, l.ends, l.origin = each, total, l.ends[:0], 0
	end := 0
	for _, count := range counts {
		end += count * size
		l.ends = append(l.ends, end)
	}
}

func (l *layout) start(block int) int {
	switch {
	case len(l.ends) == 0:
		return min(block*l.each, l.total)
	case block == 0:
		return 0
	}
	return l.ends[block-1]
}

func (l *layout) length(block int) int { return l.start(block+1) - l.start(block) }

func (l *layout) longest() int {
	if len(l.ends) == 0 {
		return min(l.each, l.total)
	}
	longest := 0
	for block := range l.ends {
		longest = max(longest, l.length(block))
	}
	return longest
}

func (l *layout) part(block, offset, nbytes int) span.Span {
	return l.Sub(l.start(block)-l.origin+offset, nbytes)
}
