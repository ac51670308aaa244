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
// until [Device.Free] or [Device.Close].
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
	case v.GPU != device.GPU(g):
		return fault.Invalidf("the buffer belongs to another Device")
	case g.buffers[v.Addr] != v.Len:
		return fault.Invalidf("%#x was already freed, or is not a whole buffer from Alloc", v.Addr)
	}
	delete(g.buffers, v.Addr)
	return nil
}

// Wrap returns a buffer for count elements of GPU memory that other CUDA code
// owns and keeps alive. It is cheap, and there is nothing to free.
//
// stream is a CUstream or cudaStream_t of the primary context, 0 for the legacy
// default stream, or [NoStream]. Each operation on the buffer first lets the
// work finish that is queued on that stream when the operation is called.
func (d *Device) Wrap(ptr uintptr, t mem.DType, count int, stream uintptr) (b mem.Buffer, err error) {
	err = d.use(func(g *gpu) error {
		nbytes, err := sizeOf(t, count)
		switch {
		case err != nil:
			return err
		case driver.Stream(stream) == driver.PerThreadStream:
			return fault.Invalidf("the per-thread default stream cannot be used: goroutines move between threads")
		case nbytes == 0:
			ptr = 0
		case ptr%uintptr(t.Size()) != 0:
			return fault.Invalidf("%#x is not aligned to the %d bytes of %v", ptr, t.Size(), t)
		default:
			if err := g.check(ptr, nbytes); err != nil {
				return err
			}
		}
		b = g.buffer(ptr, nbytes, t, stream)
		return nil
	})
	return b, wrap("Wrap", err)
}

// Copy copies src to dst, each in host memory or on this GPU, and returns when
// that is done. They have the same type and length. Work queued on a wrapped
// buffer's stream finishes first.
func (d *Device) Copy(dst, src mem.Buffer) error {
	to, from := span.Opaque(dst).View(), span.Opaque(src).View()
	return wrap("Copy", d.use(func(g *gpu) error {
		switch {
		case to.Len != from.Len || (to.Len > 0 && to.Type != from.Type):
			return fault.Invalidf("dst has %d %v elements, and src %d %v", to.Count(), to.Type, from.Count(), from.Type)
		case !to.OnGPU() && !from.OnGPU():
			copy(to.Bytes(), from.Bytes())
			return nil
		case to.Overlaps(from.Span) && to.Addr != from.Addr:
			return fault.Invalidf("dst and src overlap")
		}
		return g.ctx.Do(func(t *driver.Thread) error { return g.copy(t, to, from) })
	}))
}

func (g *gpu) copy(t *driver.Thread, dst, src span.View) error {
	if err := g.await(t, dst); err != nil {
		return fmt.Errorf("dst: %w", err)
	}
	if err := g.await(t, src); err != nil {
		return fmt.Errorf("src: %w", err)
	}
	if dst.Span == src.Span {
		return nil
	}
	if err := t.Copy(dst.Span, src.Span, g.stream); err != nil {
		return err
	}
	return t.Synchronize(g.stream)
}

// await checks v and waits for the work on its stream.
func (g *gpu) await(t *driver.Thread, v span.View) error {
	if !v.OnGPU() {
		return nil
	}
	if err := g.check(v.Addr, v.Len); err != nil || v.Stream == NoStream {
		return err
	}
	return blameStream(v.Stream, t.Synchronize(driver.Stream(v.Stream)))
}

func blameStream(stream uintptr, err error) error {
	if errors.Is(err, driver.ErrInvalidHandle) {
		return fault.Invalidf("%#x is not a stream of this GPU's primary context: %w", stream, err)
	}
	return err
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
