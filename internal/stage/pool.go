package stage

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/span"
)

// A Slot is staging memory that the GPU reaches at Addr.
type Slot struct {
	Addr uintptr
	Host []byte // nil in GPU memory
	pool *pool
}

// Release returns the Slot to its pool.
func (s *Slot) Release() {
	s.pool.free = append(s.pool.free, s)
	s.pool.lent--
}

// A pool grows in the background, on demand, up to its bound. It hands out the most
// recently used Slot, which is the likeliest to be in cache.
type pool struct {
	stager  *Stager
	free    []*Slot
	size    int // of a slot
	lent    int // slots that are in use
	room    int // slots not made yet
	make    func(most, size int) ([]Slot, error)
	growing bool
	stocked bool  // it has made some
	err     error // of the last growth
}

// get returns a Slot, or nil if none is free yet.
func (p *pool) get() *Slot {
	if last := len(p.free) - 1; last >= 0 {
		slot := p.free[last]
		p.free = p.free[:last]
		p.lent++
		return slot
	}
	if p.room > 0 && !p.growing {
		p.grow()
	}
	return nil
}

// stock reports whether the pool has made a Slot, and otherwise has it grow.
func (p *pool) stock() bool {
	if !p.stocked && !p.growing {
		p.grow()
	}
	return p.stocked
}

func (p *pool) grow() {
	p.growing = true
	var slots []Slot
	var err error
	p.stager.Offload(func() { slots, err = p.make(p.room, p.size) }, func() {
		p.growing, p.stocked, p.err = false, p.stocked || err == nil, err
		p.stager.trouble = cmp.Or(p.stager.trouble, err)
		p.room -= len(slots)
		for i := len(slots) - 1; i >= 0; i-- {
			slots[i].pool = p
			p.free = append(p.free, &slots[i])
		}
	})
}

// slabSize is how much memory is pinned at a time.
const slabSize = 32 << 20

func (s *Stager) pinSlab(most, size int) ([]Slot, error) {
	slots := make([]Slot, min(most, slabSize/size))
	host, err := unix.Mmap(-1, 0, len(slots)*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("mapping staging memory: %w", err)
	}
	place(host, s.numa)
	addr, err := s.Pin(host)
	if err != nil {
		_ = unmap(host)
		return nil, fmt.Errorf("pinning %d MiB of staging memory: %w", len(host)>>20, err)
	}
	s.memory.Lock()
	s.memory.pinned = append(s.memory.pinned, host)
	s.memory.Unlock()
	for i := range slots {
		slots[i] = Slot{Addr: addr + uintptr(i*size), Host: host[i*size:][:size]}
	}
	return slots, nil
}

func unmap(host []byte) error { return unix.Munmap(host) }

// Outbox returns the one allocation that holds the slots of gpuOut. It may block, and
// is safe from any goroutine.
func (s *Stager) Outbox() (span.Span, error) {
	s.memory.Lock()
	defer s.memory.Unlock()
	if outbox := &s.memory.outbox; outbox.Addr == 0 {
		addr, err := s.Alloc(outbox.Len + patternBytes)
		if err != nil {
			return span.Span{}, fmt.Errorf("allocating %d MiB of GPU staging memory: %w", outbox.Len>>20, err)
		}
		outbox.Addr = addr
	}
	return s.memory.outbox, nil
}

func (s *Stager) cutOutbox(count, size int) ([]Slot, error) {
	outbox, err := s.Outbox()
	if err != nil {
		return nil, err
	}
	slots := make([]Slot, count)
	for i := range slots {
		slots[i].Addr = outbox.Addr + uintptr(i*size)
	}
	return slots, nil
}
