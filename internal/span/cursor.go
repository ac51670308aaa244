package span

// A Cursor walks through a Span in steps of the caller's choosing, each in constant
// time. The caller stops it at the end of the Span.
type Cursor struct {
	run  Span // what is left of the current run
	rest []Span
}

// Cursor returns a Cursor at the start of s.
func (s Span) Cursor() Cursor {
	if s.List == nil {
		return Cursor{run: s}
	}
	i := s.List.find(int(s.Addr))
	return Cursor{s.List.clip(s, i), s.List.runs[i+1:]}
}

// Contiguous returns how many of the next n bytes lie in one run.
func (c *Cursor) Contiguous(n int) int { return min(n, c.run.Len) }

// Take returns the next n bytes, which are contiguous, and moves past them.
func (c *Cursor) Take(n int) Span {
	taken := c.run
	taken.Len = n
	if n == c.run.Len && len(c.rest) > 0 {
		c.run, c.rest = c.rest[0], c.rest[1:]
	} else {
		c.run = c.run.From(n)
	}
	return taken
}

// TakeAddr is Take for GPU memory, of which it returns the address. It is small enough to be
// inlined, which counts in a model of hundreds of tensors.
func (c *Cursor) TakeAddr(n int) uintptr {
	addr := c.run.Addr
	c.run.Addr += uintptr(n)
	c.run.Len -= n
	if c.run.Len == 0 && len(c.rest) > 0 {
		c.run.Addr, c.run.Len, c.rest = c.rest[0].Addr, c.rest[0].Len, c.rest[1:]
	}
	return addr
}
