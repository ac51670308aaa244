//go:build !noasm

package reduce

import (
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

var neon = instructionSet{
	name:  "neon",
	width: 32,
	pair:  table[Func]{elem.F32: {elem.Sum: sumF32NEON}, elem.F64: {elem.Sum: sumF64NEON}},
}

// available returns the kernels, slowest first. Go requires NEON on arm64.
func available() []*kernels {
	base := portable()
	return []*kernels{base, neon.over(base)}
}

func sumF32NEON(dst, a, b unsafe.Pointer, nbytes int)
func sumF64NEON(dst, a, b unsafe.Pointer, nbytes int)
