package cuda

import (
	"errors"
	"fmt"
	"math"

	"github.com/goccl/goccl/cuda/internal/driver"
	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/mem"
)

// NoStream tells [Device.Wrap] that no work on the memory is pending.
const NoStream = device.NoStream

// Alloc returns a buffer of count elements with arbitrary contents. It lasts
// until [Device.Free] or [Device.Close]: the garbage collector does not free it.
func (d *Device) Alloc(t mem.DType, count int) (b mem.Buffer, err error) {
	err = d.use(func(g *gpu) error {
		nbytes, err := sizeOf(t, count)
		if err != nil {
			return err
		}
		var addr uintptr
		if nbytes > 0 {
			if addr, err = g.alloc(nbytes); err != nil {
				return err
			}
			g.mu.Lock()
			g.buffers[addr] = nbytes
			g.mu.Unlock()
		}
		b = g.buffer(addr, nbytes, t, NoStream)
		return nil
	})
	return b, wrap("Alloc", err)
}

func (g *gpu) alloc(nbytes int) (addr uintptr, err error) {
	err = g.ctx.Do(func(t *driver.Thread) error {
		addr, err = t.Alloc(nbytes)
		return err
	})
	if errors.Is(err, driver.ErrOutOfMemory) {
		return 0, fmt.Errorf("GPU %d has no room for %d bytes: %w", g.ordinal, nbytes, err)
	}
	return addr, err
}

// Free releases a whole buffer that [Device.Alloc] returned. Like cudaFree, it
// may wait for all work on the GPU. Freeing an empty buffer does nothing.
// No call may still be using b, and no Region may expose it.
func (d *Device) Free(b mem.Buffer) error {
	v := span.Opaque(b).View()
	return wrap("Free", d.use(func(g *gpu) error {
		if v.Len == 0 {
			return nil
		}
		if err := g.disown(v); err != nil {
			return err
		}
		return g.ctx.Do(func(t *driver.Thread) error { return t.Free(v.Addr) })
	}))
}

func (g *gpu) disown(v span.View) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !v.OnGPU():
		return fault.Invalidf("the buffer is host memory")
	case v.List != nil:
		return fault.Invalidf("the buffer is a list: free each of its parts")
	case v.GPU != device.GPU(g):
		return fault.Invalidf("the buffer belongs to another Device")
	case g.buffers[v.Addr] != v.Len:
		return fault.Invalidf("%#x was already freed, or is not a whole buffer from Alloc", v.Addr)
	}
	delete(g.buffers, v.Addr)
	g.epoch = device.NewEpoch()
	return nil
}

// Wrap returns a buffer for count elements of memory that other CUDA code owns and
// keeps alive. It is cheap, and there is nothing to free. The memory is on this GPU,
// or is host memory pinned by cudaHostAlloc or cudaHostRegister. The GPU works on
// either, so both count as GPU buffers in every call.
//
// stream is a CUstream or cudaStream_t of the primary context, 0 for the legacy
// default stream, or [NoStream]. Each operation on the buffer first lets the
// work finish that is queued on that stream when the operation is called.
//
// Goroutines move between threads, so cudaStreamPerThread stands for the default
// streams of all threads: an operation waits as it does for the legacy stream.
func (d *Device) Wrap(ptr uintptr, t mem.DType, count int, stream uintptr) (b mem.Buffer, err error) {
	if driver.Stream(stream) == driver.PerThreadStream {
		stream = uintptr(driver.LegacyStream)
	}
	err = d.use(func(g *gpu) error {
		nbytes, err := sizeOf(t, count)
		switch {
		case err != nil:
			return err
		case nbytes == 0:
			ptr = 0
		case ptr%uintptr(t.Size()) != 0:
			return fault.Invalidf("%#x is not aligned to the %d bytes of %v", ptr, t.Size(), t)
		default:
			if err := g.checkForeign(ptr, nbytes); err != nil {
				return err
			}
		}
		b = g.buffer(ptr, nbytes, t, stream)
		return nil
	})
	return b, wrap("Wrap", err)
}

// checkForeign is check, and also refuses pinned host memory that this GPU does not reach at its host address.
func (g *gpu) checkForeign(ptr uintptr, nbytes int) error {
	if a, err := g.locate(ptr, nbytes); err != nil || !a.Pinned {
		return err
	}
	return g.ctx.Do(func(t *driver.Thread) error {
		addr, err := t.DeviceAddress(ptr)
		switch {
		case err != nil:
			return fault.Invalidf("the pinned host memory at %#x is not mapped for GPU %d: %w", ptr, g.ordinal, err)
		case addr != ptr:
			return fault.Invalidf("the pinned host memory at %#x has another address on GPU %d, as write-combined memory does", ptr, g.ordinal)
		}
		return nil
	})
}

// Pointer returns the address at which the program's own kernels reach b, or 0 if b
// is empty. It refuses host memory, another GPU's memory, a freed buffer and a list
// of several parts.
//
// An operation does not wait for kernels on a buffer from [Device.Alloc]. Either
// synchronise their stream first, or pass the address and the stream to [Device.Wrap].
func (d *Device) Pointer(b mem.Buffer) (ptr uintptr, err error) {
	v := span.Opaque(b).View()
	err = d.use(func(g *gpu) error {
		if v.Len == 0 {
			return nil
		}
		run := v.Front()
		switch {
		case !run.OnGPU():
			return fault.Invalidf("the buffer is host memory")
		case run.Len < v.Len:
			return fault.Invalidf("the buffer is a list, which has no one address: ask for that of each part")
		}
		if err := g.check(run.Addr, run.Len); err != nil {
			return err
		}
		ptr = run.Addr
		return nil
	})
	return ptr, wrap("Pointer", err)
}

func (g *gpu) buffer(addr uintptr, nbytes int, t mem.DType, stream uintptr) mem.Buffer {
	return mem.Buffer(span.Hide(span.View{Span: span.Span{Addr: addr, Len: nbytes}, Type: t, GPU: g, Stream: stream}))
}

func sizeOf(t mem.DType, count int) (nbytes int, err error) {
	switch {
	case t.Size() == 0:
		return 0, fault.Invalidf("%v is not an element type", t)
	case count < 0 || count > math.MaxInt/t.Size():
		return 0, fault.Invalidf("%d is not a possible count of %v elements", count, t)
	}
	return count * t.Size(), nil
}
