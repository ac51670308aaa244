package reduce

import (
	"fmt"
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

// Sizes of the scratch memory that holds accumulators. It stays in L1. Go zeroes
// it, which would be most of a short call's time if there were one size only.
const (
	blockBytes      = 4096
	shortBlockBytes = 256
)

// Fold sets dst to the reduction of srcs from left to right, divided by divisor
// if that is above 1. Narrow floats accumulate and are divided in float32, and
// are rounded once. Integers wrap before the division, which truncates. Avg acts
// as Sum. A single source that is not divided is copied bit for bit.
//
// t must support op. There is at least one source, none is shorter than dst,
// and each either starts where dst does or is apart from it.
func Fold(t elem.Type, op elem.Op, dst []byte, srcs [][]byte, divisor int) {
	best.fold(t, withoutAvg(op), dst, srcs, divisor)
}

func (k *kernels) fold(t elem.Type, op elem.Op, dst []byte, srcs [][]byte, divisor int) {
	for _, src := range srcs {
		if len(src) < len(dst) { // the kernels would read past its end
			panic(fmt.Sprintf("reduce: a source of %d bytes for a result of %d", len(src), len(dst)))
		}
	}
	switch {
	case len(dst) == 0:
	case len(srcs) == 1 && divisor <= 1:
		copy(dst, srcs[0])
	case len(srcs) == 2 && divisor <= 1:
		k.pair[t][op](noescape(start(dst)), noescape(start(srcs[0])), noescape(start(srcs[1])), len(dst))
	default:
		k.foldMany(t, op, dst, srcs, divisor)
	}
}

// prefixFolder folds as many of the first nbytes as it can in one pass, and
// returns how many that is. srcs points to nsrcs byte slices.
type prefixFolder func(dst, srcs unsafe.Pointer, nsrcs, nbytes, divisor int) int

func (k *kernels) foldMany(t elem.Type, op elem.Op, dst []byte, srcs [][]byte, divisor int) {
	done := 0
	if prefix := k.foldPrefix[t][op]; prefix != nil {
		done = prefix(noescape(start(dst)), noescape(start(srcs)), len(srcs), len(dst), divisor)
	}
	if done == len(dst) {
		return
	}
	var scratch []float32
	if len(dst)-done <= shortBlockBytes {
		scratch = make([]float32, shortBlockBytes/4)
	} else {
		scratch = make([]float32, blockBytes/4)
	}
	if rounds := op == elem.Sum || op == elem.Prod || divisor > 1; rounds && elem.IsNarrow(t) {
		k.foldNarrow(t, op, dst, srcs, done, divisor, scratch)
	} else {
		k.foldBlocks(t, op, dst, srcs, done, divisor, scratch)
	}
}

// foldBlocks folds the bytes from offset on, accumulating in t itself.
func (k *kernels) foldBlocks(t elem.Type, op elem.Op, dst []byte, srcs [][]byte, offset, divisor int, scratch []float32) {
	combine, block, step := k.pair[t][op], noescape(start(scratch)), 4*len(scratch)
	for ; offset < len(dst); offset += step {
		n := min(step, len(dst)-offset)
		out, acc := noescape(start(dst[offset:])), noescape(start(srcs[0][offset:]))
		for i := 1; i < len(srcs); i++ {
			next := block
			if i == len(srcs)-1 && divisor <= 1 {
				next = out
			}
			combine(next, acc, noescape(start(srcs[i][offset:])), n)
			acc = next
		}
		if divisor > 1 {
			dividers[t](out, acc, n, divisor)
		}
	}
}

// foldNarrow folds the bytes from offset on, accumulating in float32.
func (k *kernels) foldNarrow(t elem.Type, op elem.Op, dst []byte, srcs [][]byte, offset, divisor int, scratch []float32) {
	acc, next := scratch[:len(scratch)/2], scratch[len(scratch)/2:]
	pacc, pnext := noescape(start(acc)), noescape(start(next))
	combine, size := k.pair[elem.F32][op], t.Size()
	for ; offset < len(dst); offset += len(acc) * size {
		count := min(len(acc), (len(dst)-offset)/size)
		widen(t, acc[:count], start(srcs[0][offset:]))
		for _, src := range srcs[1:] {
			widen(t, next[:count], start(src[offset:]))
			combine(pacc, pacc, pnext, 4*count)
		}
		if divisor > 1 {
			divideFloats[float32](pacc, pacc, 4*count, divisor)
		}
		round(t, start(dst[offset:]), acc[:count])
	}
}

var dividers = [...]func(dst, src unsafe.Pointer, nbytes, divisor int){
	elem.I8: divideIntegers[int8, int64], elem.U8: divideIntegers[uint8, uint64],
	elem.I16: divideIntegers[int16, int64], elem.U16: divideIntegers[uint16, uint64],
	elem.I32: divideIntegers[int32, int64], elem.U32: divideIntegers[uint32, uint64],
	elem.I64: divideIntegers[int64, int64], elem.U64: divideIntegers[uint64, uint64],
	elem.F32: divideFloats[float32], elem.F64: divideFloats[float64],
}

// divideIntegers divides in Wide, since the divisor may not fit in T.
func divideIntegers[T integer, Wide int64 | uint64](dst, src unsafe.Pointer, nbytes, divisor int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = T(Wide(*at[T](src, i)) / Wide(divisor))
	}
}

func divideFloats[T float](dst, src unsafe.Pointer, nbytes, divisor int) {
	by := T(divisor)
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = canonical(*at[T](src, i) / by)
	}
}
