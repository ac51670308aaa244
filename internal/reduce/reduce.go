// Package reduce combines arrays of elements in host memory.
//
// Every kernel gives the same bits. Integers wrap. Narrow floats are widened to
// float32, combined and rounded to nearest even. Subnormals are kept. In Min
// and Max a NaN wins and -0 is below +0. Every NaN in a result is the canonical
// one of package elem.
//
// Nothing here allocates or needs aligned memory. The build tag noasm leaves
// out the assembly.
package reduce

//go:generate go run -C gen . -out ../kernels_amd64.s -index ../kernels_amd64.go

import (
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

// Func sets dst to a op b over nbytes, a whole number of elements. dst may
// equal a or b, but must not overlap them otherwise.
type Func func(dst, a, b unsafe.Pointer, nbytes int)

// For returns the Func for op on elements of type t, or nil if there is none.
// Avg acts as Sum.
func For(t elem.Type, op elem.Op) Func {
	if !elem.Supports(t, op) {
		return nil
	}
	return best.pair[t][withoutAvg(op)]
}

// Streaming is like For, but where it can the Func writes dst past the caches.
// That pays when dst is large, is neither a nor b, and will not be read soon.
func Streaming(t elem.Type, op elem.Op) Func {
	if !elem.Supports(t, op) {
		return nil
	}
	if f := best.streaming[t][withoutAvg(op)]; f != nil {
		return f
	}
	return For(t, op)
}

// CopyStreaming is like copy, but where it can it writes dst past the caches.
// The slices must not overlap.
func CopyStreaming(dst, src []byte) {
	if n := min(len(dst), len(src)); n > 0 {
		best.copyStreaming(start(dst), start(src), start(src), n)
	}
}

// table holds something for each type and each operator but Avg.
type table[F any] [elem.F8E5M2 + 1][elem.Xor + 1]F

// kernels is the code for one instruction set.
type kernels struct {
	name          string
	pair          table[Func]
	streaming     table[Func]         // nil where pair has to do
	copyStreaming Func                // dst = a
	foldPrefix    table[prefixFolder] // nil where pair has to do
}

var best = func() *kernels {
	all := available()
	return all[len(all)-1]
}()

func withoutAvg(op elem.Op) elem.Op {
	if op == elem.Avg {
		return elem.Sum
	}
	return op
}

func start[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// noescape hides p from escape analysis, which assumes that a function value
// keeps its arguments. Kernels keep nothing, so their scratch can be on the stack.
//
// Inlined, the result can stay an integer, which goes stale when the stack moves.
//
//go:noinline
//go:nosplit
func noescape(p unsafe.Pointer) unsafe.Pointer {
	address := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}
