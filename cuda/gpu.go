package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/cuda/internal/unpack"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
)

var errClosed = fault.Invalidf("the device is %w", fault.ErrClosed)

// gpu is the inside of a Device. It implements device.GPU.
type gpu struct {
	ordinal int
	dev     driver.Device
	ctx     driver.Context
	id      device.Identity
	stream  driver.Stream // for Copy

	loading sync.Mutex
	kernels *unpack.Kernels // loaded on first use

	lists listCopier

	mu      sync.Mutex
	closed  bool
	users   int             // the program until Close, Contexts, and calls in progress
	buffers map[uintptr]int // the length of each from Alloc
	epoch   device.Epoch
}

// oldestCapability is the PTX's target, as major × 10 + minor.
const oldestCapability = 75

func openGPU(ordinal int) (*gpu, error) {
	n, err := driver.Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= n {
		return nil, fault.Invalidf("no such GPU: the process sees %d", n)
	}
	g := &gpu{ordinal: ordinal, users: 1, buffers: map[uintptr]int{}, epoch: device.NewEpoch()}
	if g.dev, err = driver.Get(ordinal); err != nil {
		return nil, err
	}
	if err := g.identify(); err != nil {
		return nil, err
	}
	if g.ctx, err = g.dev.Retain(); err != nil {
		return nil, err
	}
	err = g.ctx.Do(func(t *driver.Thread) (err error) {
		g.stream, err = t.NewStream()
		return err
	})
	if err != nil {
		return nil, errors.Join(err, g.dev.Release())
	}
	return g, nil
}

func (g *gpu) identify() error {
	uuid, errUUID := g.dev.UUID()
	pci, errPCI := g.dev.PCI()
	major, errMajor := g.dev.Attribute(driver.ComputeMajor)
	minor, errMinor := g.dev.Attribute(driver.ComputeMinor)
	if err := errors.Join(errUUID, errPCI, errMajor, errMinor); err != nil {
		return err
	}
	if major*10+minor < oldestCapability {
		return fmt.Errorf("its compute capability is %d.%d, and 7.5 or above is needed", major, minor)
	}
	g.id = device.Identity{UUID: uuid, PCI: pci}
	return nil
}

func (g *gpu) Identity() device.Identity { return g.id }

func (g *gpu) Attach() (device.Context, error) {
	if err := g.hold(); err != nil {
		return nil, wrap("attach", err)
	}
	if err := g.loadKernels(); err != nil {
		return nil, wrap("load kernels", errors.Join(err, g.drop()))
	}
	return newContext(g), nil
}

func (g *gpu) loadKernels() (err error) {
	g.loading.Lock()
	defer g.loading.Unlock()
	if g.kernels == nil {
		g.kernels, err = unpack.Load(g.dev, g.ctx)
	}
	return err
}

// hold keeps g's resources alive until drop.
func (g *gpu) hold() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errClosed
	}
	g.users++
	return nil
}

func (g *gpu) drop() error {
	g.mu.Lock()
	g.users--
	last := g.users == 0
	g.mu.Unlock()
	if !last {
		return nil
	}
	err := g.ctx.Do(func(t *driver.Thread) error {
		err := cmp.Or(g.lists.release(t), t.DestroyStream(g.stream))
		for addr := range g.buffers {
			err = cmp.Or(err, t.Free(addr))
		}
		return err
	})
	if g.kernels != nil {
		if g.kernels.Needed() {
			return err
		}
		err = cmp.Or(err, g.kernels.Unload())
	}
	return cmp.Or(err, g.dev.Release())
}

// check says why the range is neither live memory of this GPU nor pinned host memory.
func (g *gpu) check(addr uintptr, nbytes int) error {
	if g.startsBuffer(addr, nbytes) {
		return nil
	}
	_, err := g.locate(addr, nbytes)
	return err
}

// locate is check, by asking the driver.
func (g *gpu) locate(addr uintptr, nbytes int) (driver.Allocation, error) {
	a, err := driver.AllocationAt(addr)
	if err != nil {
		return a, err
	}
	return a, g.checkWithin(a, addr, nbytes)
}

func (g *gpu) checkWithin(a driver.Allocation, addr uintptr, nbytes int) error {
	switch {
	case a.Size == 0:
		return fault.Invalidf("%#x is not live GPU memory: it is a host pointer that is not pinned, or was freed", addr)
	case !a.Pinned && a.Ordinal != g.ordinal:
		return fault.Invalidf("%#x belongs to another GPU: GPU %d, not %d", addr, a.Ordinal, g.ordinal)
	case !a.Pinned && a.Context != 0 && a.Context != g.ctx:
		return fault.Invalidf("%#x belongs to a CUDA context other than the primary one", addr)
	case nbytes < 0 || uintptr(nbytes) > a.Start+a.Size-addr:
		return fault.Invalidf("%d bytes at %#x run past the end of their allocation, which has %d from there",
			nbytes, addr, a.Start+a.Size-addr)
	case a.Context == 0 && nbytes > 1:
		// The allocation may be a reserved range of which only a part is mapped.
		if last, err := driver.AllocationAt(addr + uintptr(nbytes) - 1); last.Size == 0 {
			return cmp.Or(err, fault.Invalidf("%d bytes at %#x run past the end of the mapped memory", nbytes, addr))
		}
	}
	return nil
}

// startsBuffer reports whether the range is the front, or all, of a live buffer from Alloc.
func (g *gpu) startsBuffer(addr uintptr, nbytes int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return nbytes > 0 && nbytes <= g.buffers[addr]
}
