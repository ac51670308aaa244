package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/cuda/internal/unpack"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
)

// blockBytes is the size from which the driver gives an allocation pages of its
// own. It packs smaller ones together, and sharing one would expose the others.
const blockBytes = 2 << 20

// context implements device.Context.
type context struct {
	gpu    *gpu
	closed atomic.Bool
	pins   atomic.Pointer[[]pin] // replaced, never changed: Queues read it without a lock
	events eventPool

	mu     sync.Mutex
	queues []*unpack.Queue
	allocs map[uintptr]bool // true for those that Close frees
	maps   []uintptr        // an address repeats if its handle was mapped again
	peers  []driver.Device  // whose primary contexts are retained
}

type pin struct {
	host span.Span
	addr uintptr
}

func newContext(g *gpu) *context {
	c := &context{gpu: g, allocs: map[uintptr]bool{}}
	c.pins.Store(new([]pin))
	return c
}

// do runs f with the Context locked, open and current.
func (c *context) do(action string, f func(*driver.Thread) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return wrap(action, errClosed)
	}
	return wrap(action, c.gpu.ctx.Do(f))
}

func (c *context) Check(addr uintptr, nbytes int) error {
	switch {
	case c.closed.Load():
		return errClosed
	case nbytes == 0:
		return nil
	}
	return c.gpu.check(addr, nbytes)
}

func (c *context) Owns(addr uintptr, nbytes int) bool {
	return !c.closed.Load() && c.gpu.startsBuffer(addr, nbytes)
}

func (c *context) Epoch() device.Epoch {
	if c.closed.Load() {
		return 0
	}
	c.gpu.mu.Lock()
	defer c.gpu.mu.Unlock()
	return c.gpu.epoch
}

func (c *context) Allocation(addr uintptr) (uintptr, int) {
	a, _ := driver.AllocationAt(addr) // it is zero after an error
	if a.Context == 0 {
		return 0, 0
	}
	return a.Start, int(a.Size)
}

func (c *context) PeersCanRead(addr uintptr) bool {
	a, _ := driver.AllocationAt(addr) // it is zero after an error
	return a.Plain
}

func (c *context) NewQueue(opts device.QueueOptions) (queue device.Queue, err error) {
	err = c.do("make a queue", func(*driver.Thread) error {
		q, err := c.gpu.kernels.NewQueue(opts, c.pinStart)
		if err == nil {
			queue, c.queues = q, append(c.queues, q)
		}
		return err
	})
	return queue, err
}

func (c *context) Alloc(nbytes int) (addr uintptr, err error) {
	err = c.do("allocate", func(*driver.Thread) (err error) {
		if nbytes <= 0 {
			return fault.Invalidf("cannot allocate %d bytes", nbytes)
		}
		if addr, err = c.gpu.alloc(roundUp(nbytes, blockBytes)); err == nil {
			c.allocs[addr] = true
		}
		return err
	})
	return addr, err
}

func roundUp(n, powerOfTwo int) int { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }

func (c *context) Pin(host []byte) (addr uintptr, err error) {
	err = c.do("pin host memory", func(t *driver.Thread) (err error) {
		s := span.Of(host)
		if s.Len == 0 || s.Start()%uintptr(os.Getpagesize()) != 0 {
			return fault.Invalidf("it must be page-aligned and not empty")
		}
		if addr, err = t.Pin(s); err == nil {
			pins := append(slices.Clone(*c.pins.Load()), pin{s, addr})
			c.pins.Store(&pins)
		}
		return err
	})
	return addr, err
}

// pinStart returns where the pinned range that holds addr starts, or 0 if there is none.
func (c *context) pinStart(addr uintptr) uintptr {
	for _, p := range *c.pins.Load() {
		if addr-p.addr < uintptr(p.host.Len) {
			return p.addr
		}
	}
	return 0
}

func (c *context) Write(addr uintptr, host []byte) error {
	return c.do("write GPU memory", func(t *driver.Thread) error {
		return t.CopyNow(span.Span{Addr: addr}, span.Of(host), c.gpu.stream)
	})
}

func (c *context) Read(host []byte, addr uintptr) error {
	return c.do("read GPU memory", func(t *driver.Thread) error {
		return t.CopyNow(span.Of(host), span.Span{Addr: addr, Len: len(host)}, c.gpu.stream)
	})
}

func (c *context) Share(addr uintptr) (h device.Handle, err error) {
	err = c.do("share memory", func(t *driver.Thread) (err error) {
		if _, ok := c.allocs[addr]; !ok {
			return fault.Invalidf("%#x is not from this Context's Alloc", addr)
		}
		h, err = t.Share(addr)
		return err
	})
	return h, err
}

func (c *context) Map(h device.Handle) (addr uintptr, err error) {
	err = c.do("map another process's memory", func(t *driver.Thread) (err error) {
		if addr, err = t.Map(h); err == nil {
			c.maps = append(c.maps, addr)
		}
		return err
	})
	return addr, err
}

func (c *context) Reach(uuid [16]byte) error {
	if uuid == c.gpu.id.UUID {
		return nil
	}
	return c.do(fmt.Sprintf("reach GPU %x", uuid), func(t *driver.Thread) error {
		peer, err := findDevice(uuid)
		if err != nil || slices.Contains(c.peers, peer) {
			return err
		}
		if can, err := c.gpu.dev.CanAccess(peer); !can {
			return cmp.Or(err, errors.New("the two GPUs have no peer access"))
		}
		ctx, err := peer.Retain()
		if err != nil {
			return err
		}
		if err := t.EnablePeerAccess(ctx); err != nil {
			return errors.Join(err, peer.Release())
		}
		c.peers = append(c.peers, peer)
		return nil
	})
}

func findDevice(uuid [16]byte) (driver.Device, error) {
	n, err := driver.Count()
	if err != nil {
		return 0, err
	}
	for ordinal := range n {
		dev, err := driver.Get(ordinal)
		if err != nil {
			return 0, err
		}
		if id, err := dev.UUID(); err != nil || id == uuid {
			return dev, err
		}
	}
	return 0, errors.New("this process does not see it")
}

func (c *context) ExportDmabuf(addr uintptr, nbytes int) (int, error) {
	var fd int
	err := c.do("export a dma-buf", func(t *driver.Thread) error {
		if err := c.gpu.check(addr, nbytes); err != nil {
			return err
		}
		supported, err := c.gpu.dev.Attribute(driver.SupportsDmabuf)
		if supported == 0 {
			return cmp.Or(err, errors.New("the GPU or its driver cannot: NVIDIA's open kernel modules are needed"))
		}
		fd, err = t.ExportDmabuf(addr, roundUp(nbytes, os.Getpagesize()))
		return err
	})
	if err != nil {
		return -1, err
	}
	return fd, nil
}

func (c *context) Free(addr uintptr) error {
	return c.do("free", func(t *driver.Thread) error {
		if i := slices.Index(c.maps, addr); i >= 0 {
			c.maps = slices.Delete(c.maps, i, i+1)
			return t.Unmap(addr)
		}
		if !c.allocs[addr] {
			return fault.Invalidf("%#x is not from this Context's Alloc or Map", addr)
		}
		delete(c.allocs, addr)
		return t.Free(addr)
	})
}

func (c *context) Abandon(addr uintptr) error {
	return c.do("abandon memory", func(*driver.Thread) error {
		if _, ok := c.allocs[addr]; !ok {
			return fault.Invalidf("%#x is not from this Context's Alloc", addr)
		}
		c.allocs[addr] = false
		_, err := c.gpu.dev.Retain() // the memory would go with the primary context
		return err
	})
}

func (c *context) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Swap(true) {
		return nil
	}
	// After a fault every call fails in the same way, so one error says it all.
	var err error
	for _, q := range c.queues {
		err = cmp.Or(err, q.Close())
	}
	err = cmp.Or(err, c.gpu.ctx.Do(c.release))
	for _, peer := range c.peers {
		err = cmp.Or(err, peer.Release())
	}
	return wrap("detach", cmp.Or(err, c.gpu.drop()))
}

func (c *context) release(t *driver.Thread) error {
	err := c.events.destroy(t)
	for _, addr := range c.maps {
		err = cmp.Or(err, t.Unmap(addr))
	}
	for addr, owned := range c.allocs {
		if owned {
			err = cmp.Or(err, t.Free(addr))
		}
	}
	for _, p := range *c.pins.Load() {
		err = cmp.Or(err, t.Unpin(p.host))
	}
	return err
}
