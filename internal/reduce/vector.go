//go:build (amd64 || arm64) && !noasm

package reduce

import (
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

const (
	// maxCallBytes bounds what one assembly call reads from each of two sources.
	// Assembly cannot be preempted, so a long call would hold up the collector.
	maxCallBytes = 256 << 10

	cacheLine = 64
)

// instructionSet lists assembly kernels, with nil where it has none. They take
// a positive multiple of their width, and the streaming ones an aligned dst.
type instructionSet struct {
	name             string
	width, foldWidth int // in bytes, powers of two
	pair, streaming  table[Func]
	copyStreaming    Func
	folds            table[foldKernel]
}

// foldKernel folds bytes from to to-1 of the nsrcs byte slices at srcs.
type foldKernel func(dst, srcs unsafe.Pointer, nsrcs, from, to, divisor int)

// over returns kernels that use set where they can, and base for the rest.
func (set *instructionSet) over(base *kernels) *kernels {
	k := *base
	k.name = set.name
	for _, t := range elem.Types() {
		for _, op := range elem.Ops() {
			if kernel := set.pair[t][op]; kernel != nil {
				k.pair[t][op] = anyLength(kernel, set.width, base.pair[t][op])
			}
			if kernel := set.streaming[t][op]; kernel != nil {
				k.streaming[t][op] = anyAlignment(kernel, t.Size(), k.pair[t][op])
			}
			if kernel := set.folds[t][op]; kernel != nil {
				k.foldPrefix[t][op] = wholeVectors(kernel, set.foldWidth)
			}
		}
	}
	if set.copyStreaming != nil {
		k.copyStreaming = anyAlignment(set.copyStreaming, 1, copyFirst)
	}
	return &k
}

// anyLength runs kernel on the whole vectors, and tail on what is left.
func anyLength(kernel Func, width int, tail Func) Func {
	return func(dst, a, b unsafe.Pointer, nbytes int) {
		if nbytes < width {
			tail(dst, a, b, nbytes)
			return
		}
		body := nbytes &^ (width - 1)
		for offset := 0; offset < body; offset += maxCallBytes {
			callPair(kernel, unsafe.Add(dst, offset), unsafe.Add(a, offset), unsafe.Add(b, offset), min(maxCallBytes, body-offset))
		}
		if body < nbytes {
			tail(unsafe.Add(dst, body), unsafe.Add(a, body), unsafe.Add(b, body), nbytes-body)
		}
	}
}

// anyAlignment runs a streaming kernel on dst's whole cache lines, and cached on
// the ends. If elements straddle the lines, cached has to do it all.
func anyAlignment(kernel Func, elemSize int, cached Func) Func {
	aligned := anyLength(kernel, cacheLine, cached)
	return func(dst, a, b unsafe.Pointer, nbytes int) {
		head := int(-uintptr(dst) % cacheLine)
		if nbytes < head+cacheLine || head&(elemSize-1) != 0 {
			cached(dst, a, b, nbytes)
			return
		}
		cached(dst, a, b, head)
		aligned(unsafe.Add(dst, head), unsafe.Add(a, head), unsafe.Add(b, head), nbytes-head)
	}
}

func wholeVectors(kernel foldKernel, width int) prefixFolder {
	return func(dst, srcs unsafe.Pointer, nsrcs, nbytes, divisor int) int {
		body := nbytes &^ (width - 1)
		step := max(width, 2*maxCallBytes/nsrcs&^(width-1))
		for from := 0; from < body; from += step {
			callFold(kernel, dst, srcs, nsrcs, from, min(from+step, body), divisor)
		}
		return body
	}
}

// callPair tells the race detector what the assembly touches. It is not inlined
// because its prologue is where a long reduction gets preempted.
//
//go:noinline
func callPair(kernel Func, dst, a, b unsafe.Pointer, nbytes int) {
	raceRead(a, nbytes)
	raceRead(b, nbytes)
	raceWrite(dst, nbytes)
	kernel(dst, a, b, nbytes)
}

// callFold is callPair for a foldKernel.
//
//go:noinline
func callFold(kernel foldKernel, dst, srcs unsafe.Pointer, nsrcs, from, to, divisor int) {
	for _, src := range unsafe.Slice((*[]byte)(srcs), nsrcs) {
		raceRead(unsafe.Add(start(src), from), to-from)
	}
	raceWrite(unsafe.Add(dst, from), to-from)
	kernel(dst, srcs, nsrcs, from, to, divisor)
}
