// Package span is the inside of a mem.Buffer: untyped ranges of host or GPU
// memory, and the typed view on top of them.
package span

import (
	"unsafe"

	"github.com/goccl/goccl/internal/device"
	"github.com/goccl/goccl/internal/elem"
)

// A Span is a range of bytes in host memory or, if Addr is set, on a GPU. If List is
// set instead, it is a range of that List, and Addr is its offset there.
type Span struct {
	Host unsafe.Pointer
	Addr uintptr
	Len  int
	List *List
}

// Of returns the Span of b.
func Of(b []byte) Span { return Span{Host: unsafe.Pointer(unsafe.SliceData(b)), Len: len(b)} }

// OnGPU reports whether s is GPU memory.
func (s Span) OnGPU() bool {
	if s.List != nil {
		return s.List.onGPU
	}
	return s.Addr != 0
}

// Bytes returns the contents of a host Span that is no list.
func (s Span) Bytes() []byte { return unsafe.Slice((*byte)(s.Host), s.Len) }

// Sub returns n bytes of s from off. The caller keeps them within s.
func (s Span) Sub(off, n int) Span {
	switch {
	case n == 0:
		return Span{} // a pointer just past the end would keep the wrong object alive
	case s.Host == nil:
		return Span{Addr: s.Addr + uintptr(off), Len: n, List: s.List}
	default:
		return Span{Host: unsafe.Add(s.Host, off), Len: n}
	}
}

// From returns s without its first off bytes.
func (s Span) From(off int) Span { return s.Sub(off, s.Len-off) }

// Start returns the address of the first byte of a Span that is no list, for comparisons.
func (s Span) Start() uintptr { return s.Addr | uintptr(s.Host) }

// Overlaps reports whether s and t share a byte.
func (s Span) Overlaps(t Span) bool {
	if s.List != nil || t.List != nil {
		return listsOverlap(s, t)
	}
	return s.RunOverlaps(&t)
}

// RunOverlaps is Overlaps for Spans that are no lists. It is short enough to be inlined.
func (s *Span) RunOverlaps(t *Span) bool {
	distance := int((t.Addr | uintptr(t.Host)) - (s.Addr | uintptr(s.Host)))
	return distance < s.Len && -distance < t.Len && s.Len > 0 && t.Len > 0 && (s.Addr == 0) == (t.Addr == 0)
}

// A View is a Span with an element type and, on a GPU, its owner.
type View struct {
	Span
	Type    elem.Type
	Checked bool       // it was made for one call, from memory that the driver has just vouched for
	GPU     device.GPU // nil for host memory
	Stream  uintptr    // with a GPU: whose queued work comes first, or device.NoStream; see also Streams
}

// Count returns the number of elements.
func (v *View) Count() int { return elem.Count(v.Type, v.Len) }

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
	v.Host, v.Addr, v.Len, v.List = from.Host, from.Addr, from.Len, from.List
	v.Type, v.Checked, v.GPU, v.Stream = from.Type, from.Checked, from.GPU, from.Stream
}

// Streams yields the streams whose queued work comes before any use of a View on a GPU.
func (v *View) Streams(yield func(uintptr) bool) {
	if v.Stream != device.NoStream && !yield(v.Stream) || v.List == nil {
		return
	}
	for _, stream := range v.List.streams {
		if !yield(stream) {
			return
		}
	}
}
