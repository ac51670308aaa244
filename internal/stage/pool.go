package stage

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Slot is staging memory that the GPU reaches at Addr.
type Slot struct {
	Addr uintptr
	Host []byte // nil in GPU memory
	pool *Pool
}

// Release returns the Slot to its Pool.
func (s *Slot) Release() { s.pool.free = append(s.pool.free, s) }

// A Pool grows on demand up to its bound. It hands out the most recently used
// Slot, which is the likeliest to be in cache.
type Pool struct {
	free []*Slot
	size int // of a slot
	room int // slots not made yet
	grow func(most, size int) ([]Slot, error)
}

// Get returns a Slot, or nil if all are in use.
func (p *Pool) Get() (*Slot, error) {
	if len(p.free) == 0 {
		if p.room == 0 {
			return nil, nil
		}
		slots, err := p.grow(p.room, p.size)
		if err != nil {
			return nil, err
		}
		p.room -= len(slots)
		for i := len(slots) - 1; i >= 0; i-- {
			slots[i].pool = p
			slots[i].Release()
		}
	}
	slot := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return slot, nil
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
	s.mappings = append(s.mappings, host)
	for i := range slots {
		slots[i] = Slot{Addr: addr + uintptr(i*size), Host: host[i*size:][:size]}
	}
	return slots, nil
}

func unmap(host []byte) error { return unix.Munmap(host) }

// OutboxAddr returns the one allocation of OutboxSize bytes that holds the Outbox.
func (s *Stager) OutboxAddr() (uintptr, error) {
	if s.outboxAddr == 0 {
		addr, err := s.Alloc(s.OutboxSize)
		if err != nil {
			return 0, fmt.Errorf("allocating %d MiB of GPU staging memory: %w", s.OutboxSize>>20, err)
		}
		s.outboxAddr = addr
	}
	return s.outboxAddr, nil
}

func (s *Stager) cutOutbox(count, size int) ([]Slot, error) {
	addr, err := s.OutboxAddr()
	if err != nil {
		return nil, err
	}
	slots := make([]Slot, count)
	for i := range slots {
		slots[i].Addr = addr + uintptr(i*size)
	}
	return slots, nil
}
