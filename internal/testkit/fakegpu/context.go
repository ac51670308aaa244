package fakegpu

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
)

// context implements device.Context.
type context struct {
	gpu    *GPU
	closed atomic.Bool
	peers  sync.Map // the UUID of each GPU that Reach has opened

	mu     sync.Mutex
	queues []*queue
}

func (c *context) Check(addr uintptr, nbytes int) error {
	if c.closed.Load() {
		return errClosed
	}
	if nbytes == 0 {
		return nil
	}
	memory.RLock()
	defer memory.RUnlock()
	_, err := memory.findOn(c.gpu, addr, nbytes)
	return err
}

func (c *context) Owns(addr uintptr, nbytes int) bool {
	memory.RLock()
	defer memory.RUnlock()
	r, err := memory.findOn(c.gpu, addr, nbytes)
	return err == nil && !c.closed.Load() && r.addr == addr && c.gpu.owns(r) && !r.pooled && !r.pinned
}

func (c *context) Epoch() device.Epoch {
	if c.closed.Load() {
		return 0
	}
	memory.Lock()
	defer memory.Unlock()
	if c.gpu.epoch == 0 {
		c.gpu.epoch = device.NewEpoch()
	}
	return c.gpu.epoch
}

func (c *context) Allocation(addr uintptr) (uintptr, int) {
	memory.RLock()
	defer memory.RUnlock()
	r, err := memory.findOn(c.gpu, addr, 1)
	if err != nil || r.pooled {
		return 0, 0
	}
	return r.addr, len(r.bytes)
}

func (c *context) PeersCanRead(addr uintptr) bool {
	memory.RLock()
	defer memory.RUnlock()
	r, err := memory.findOn(c.gpu, addr, 1)
	return err == nil && !r.pooled && !r.pinned
}

// enter starts a call that can block.
func (c *context) enter() error {
	c.gpu.mayBlock()
	if c.closed.Load() {
		return errClosed
	}
	return nil
}

func (c *context) NewQueue(opts device.QueueOptions) (device.Queue, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return nil, errClosed
	}
	q := newQueue(c, opts)
	c.queues = append(c.queues, q)
	return q, nil
}

func (c *context) Alloc(nbytes int) (uintptr, error) {
	if err := c.enter(); err != nil {
		return 0, err
	}
	if nbytes <= 0 {
		return 0, fault.Invalidf("fakegpu: cannot allocate %d bytes", nbytes)
	}
	b, err := allocate(nbytes, true)
	if err != nil {
		return 0, err
	}
	return memory.add(&region{block: b, gpu: c.gpu, owner: c}), nil
}

func (c *context) Pin(host []byte) (uintptr, error) {
	if err := c.enter(); err != nil {
		return 0, err
	}
	s := span.Of(host)
	if s.Len == 0 || s.Start()%uintptr(os.Getpagesize()) != 0 {
		return 0, fault.Invalidf("fakegpu: memory to pin must be page-aligned and not empty")
	}
	memory.RLock()
	taken := slices.ContainsFunc(memory.regions, func(r *region) bool { return r.pinned && span.Of(r.bytes).Overlaps(s) })
	memory.RUnlock()
	if taken {
		return 0, errors.New("fakegpu: the memory is already pinned")
	}
	c.gpu.pinned.Add(int64(len(host)))
	return memory.add(&region{block: block{bytes: host}, gpu: c.gpu, owner: c, pinned: true}), nil
}

func (c *context) Write(addr uintptr, host []byte) error {
	if err := c.enter(); err != nil {
		return err
	}
	return c.gpu.copy(span.Span{Addr: addr, Len: len(host)}, span.Of(host))
}

func (c *context) Read(host []byte, addr uintptr) error {
	if err := c.enter(); err != nil {
		return err
	}
	return c.gpu.copy(span.Of(host), span.Span{Addr: addr, Len: len(host)})
}

func (c *context) Share(addr uintptr) (device.Handle, error) {
	memory.RLock()
	defer memory.RUnlock()
	r, err := memory.findOn(c.gpu, addr, 1)
	if err != nil {
		return device.Handle{}, err
	}
	if r.addr != addr || r.owner != c {
		return device.Handle{}, fault.Invalidf("fakegpu: %#x is not from this Context's Alloc", addr)
	}
	return r.share(c.gpu.id.UUID)
}

func (c *context) Map(h device.Handle) (uintptr, error) {
	if err := c.enter(); err != nil {
		return 0, err
	}
	b, owner, err := mapBlock(c.gpu.id.UUID, h)
	if err != nil {
		return 0, fmt.Errorf("fakegpu: map: %w", err)
	}
	return memory.add(&region{block: b, gpu: c.gpu, owner: c, remote: owner != c.gpu.id.UUID}), nil
}

func (c *context) Reach(uuid [16]byte) error {
	if err := c.enter(); err != nil {
		return err
	}
	if !canReach(c.gpu.id.UUID, uuid) {
		return fmt.Errorf("fakegpu: no peer access to GPU %x", uuid)
	}
	c.peers.Store(uuid, true)
	return nil
}

func (c *context) ExportDmabuf(addr uintptr, nbytes int) (int, error) {
	memory.RLock()
	defer memory.RUnlock()
	r, err := memory.findOn(c.gpu, addr, nbytes)
	if err != nil {
		return -1, err
	}
	fd, err := r.exportDmabuf(int(addr-r.addr), nbytes)
	if err != nil {
		return -1, fmt.Errorf("fakegpu: export a dma-buf: %w", err)
	}
	r.fromNIC.Store(true)
	return fd, nil
}

func (c *context) Free(addr uintptr) error {
	if err := c.enter(); err != nil {
		return err
	}
	count, err := memory.remove(func(r *region) bool { return r.addr == addr && r.owner == c && !r.pinned && !r.abandoned })
	if count == 0 {
		return fault.Invalidf("fakegpu: %#x is not from this Context's Alloc or Map", addr)
	}
	return err
}

func (c *context) Abandon(addr uintptr) error {
	memory.Lock()
	defer memory.Unlock()
	r, err := memory.find(addr, 1)
	if err != nil || r.addr != addr || r.owner != c {
		return fault.Invalidf("fakegpu: %#x is not from this Context's Alloc", addr)
	}
	r.abandoned = true
	return nil
}

func (c *context) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Swap(true) {
		return nil
	}
	for _, q := range c.queues {
		q.close()
	}
	_, err := memory.remove(func(r *region) bool { return r.owner == c && !r.abandoned })
	c.gpu.detach()
	return err
}
