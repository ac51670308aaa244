package reduce

import (
	"math"
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type float interface{ float32 | float64 }

type row = [elem.Xor + 1]Func

// portable returns the pure-Go kernels. They also serve the assembly, for
// whatever is shorter than a vector.
func portable() *kernels {
	k := &kernels{name: "go", copyStreaming: copyFirst, pair: table[Func]{
		elem.I8: integerRow[int8](), elem.U8: integerRow[uint8](),
		elem.I16: integerRow[int16](), elem.U16: integerRow[uint16](),
		elem.I32: integerRow[int32](), elem.U32: integerRow[uint32](),
		elem.I64: integerRow[int64](), elem.U64: integerRow[uint64](),
		elem.F32: floatRow[float32](), elem.F64: floatRow[float64](),
	}}
	for op := elem.Sum; op <= elem.Max; op++ {
		wide := k.pair[elem.F32][op]
		k.pair[elem.F16][op] = viaFloat32(elem.F16, wide)
		k.pair[elem.BF16][op] = viaFloat32(elem.BF16, wide)
		k.pair[elem.F8E4M3][op] = tabulated(viaFloat32(elem.F8E4M3, wide))
		k.pair[elem.F8E5M2][op] = tabulated(viaFloat32(elem.F8E5M2, wide))
	}
	return k
}

func integerRow[T integer]() row {
	return row{
		elem.Sum: sumIntegers[T], elem.Prod: prodIntegers[T], elem.Min: minIntegers[T], elem.Max: maxIntegers[T],
		elem.And: andIntegers[T], elem.Or: orIntegers[T], elem.Xor: xorIntegers[T],
	}
}

func floatRow[T float]() row {
	return row{elem.Sum: sumFloats[T], elem.Prod: prodFloats[T], elem.Min: minFloats[T], elem.Max: maxFloats[T]}
}

// Each operator has a loop of its own because Go would not inline it as an argument.

func sumIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = *at[T](a, i) + *at[T](b, i)
	}
}

func prodIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = *at[T](a, i) * *at[T](b, i)
	}
}

func minIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = min(*at[T](a, i), *at[T](b, i))
	}
}

func maxIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = max(*at[T](a, i), *at[T](b, i))
	}
}

func andIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = *at[T](a, i) & *at[T](b, i)
	}
}

func orIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = *at[T](a, i) | *at[T](b, i)
	}
}

func xorIntegers[T integer](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = *at[T](a, i) ^ *at[T](b, i)
	}
}

func sumFloats[T float](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = canonical(*at[T](a, i) + *at[T](b, i))
	}
}

func prodFloats[T float](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = canonical(*at[T](a, i) * *at[T](b, i))
	}
}

func minFloats[T float](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = canonical(min(*at[T](a, i), *at[T](b, i)))
	}
}

func maxFloats[T float](dst, a, b unsafe.Pointer, nbytes int) {
	for i := 0; i < nbytes; i += sizeOf[T]() {
		*at[T](dst, i) = canonical(max(*at[T](a, i), *at[T](b, i)))
	}
}

func copyFirst(dst, a, _ unsafe.Pointer, nbytes int) {
	copy(unsafe.Slice((*byte)(dst), nbytes), unsafe.Slice((*byte)(a), nbytes))
}

func canonical[T float](x T) T {
	switch {
	case x == x:
		return x
	case unsafe.Sizeof(x) == 4:
		return T(math.Float32frombits(elem.NaN32))
	default:
		return T(math.Float64frombits(elem.NaN64))
	}
}

func at[T integer | float](p unsafe.Pointer, offset int) *T { return (*T)(unsafe.Add(p, offset)) }

func sizeOf[T integer | float]() int { return int(unsafe.Sizeof(T(0))) }
