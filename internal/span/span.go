// Package span is the inside of a mem.Buffer: untyped ranges of host or GPU
// memory, and the typed view on top of them.
package span

import (
	"math/bits"
	"unsafe"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
)

// A Span is a range of bytes in host memory or, if Addr is set, on a GPU.
type Span struct {
	Host unsafe.Pointer
	Addr uintptr
	Len  int
}

// Of returns the Span of b.
func Of(b []byte) Span { return Span{Host: unsafe.Pointer(unsafe.SliceData(b)), Len: len(b)} }

// OnGPU reports whether s is GPU memory.
func (s Span) OnGPU() bool { return s.Addr != 0 }

// Bytes returns the contents of a host Span.
func (s Span) Bytes() []byte { return unsafe.Slice((*byte)(s.Host), s.Len) }

// Sub returns n bytes of s from off. The caller keeps them within s.
func (s Span) Sub(off, n int) Span {
	switch {
	case n == 0:
		return Span{} // a pointer just past the end would keep the wrong object alive
	case s.OnGPU():
		return Span{Addr: s.Addr + uintptr(off), Len: n}
	default:
		return Span{Host: unsafe.Add(s.Host, off), Len: n}
	}
}

// Start returns the address of the first byte, for comparisons.
func (s Span) Start() uintptr { return s.Addr | uintptr(s.Host) }

// Overlaps reports whether s and t share a byte.
func (s Span) Overlaps(t Span) bool {
	return s.Len > 0 && t.Len > 0 && s.OnGPU() == t.OnGPU() &&
		s.Start() < t.Start()+uintptr(t.Len) && t.Start() < s.Start()+uintptr(s.Len)
}

// A View is a Span with an element type and, on a GPU, its owner.
type View struct {
	Span
	Type   elem.Type
	GPU    device.GPU // nil for host memory
	Stream uintptr    // with a GPU: whose queued work comes first, or device.NoStream
}

// Count returns the number of elements.
func (v *View) Count() int {
	if v.Len == 0 {
		return 0
	}
	return v.Len >> bits.TrailingZeros(uint(v.Type.Size()))
}

// Opaque hides a View from programs: mem.Buffer is defined as this type, so that
// the library converts between the two and programs see no field.
type Opaque struct{ view View }

// Hide wraps v.
func Hide(v View) Opaque { return Opaque{v} }

// View unwraps o.
func (o Opaque) View() View { return o.view }

// Read sets v to o's View. It goes field by field, as o was just written: copying
// it whole would stall the processor for a tenth of a small call.
func (o *Opaque) Read(v *View) {
	from := &o.view
	v.Host, v.Addr, v.Len, v.Type, v.GPU, v.Stream = from.Host, from.Addr, from.Len, from.Type, from.GPU, from.Stream
}
