package main

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/mmcloughlin/avo/build" //nolint:revive // reads as assembly
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	vector = reg.VecVirtual

	// instruction is in Go's operand order: the result comes last.
	instruction func(...operand.Op)
)

// isa is an instruction set.
type isa struct {
	name  string
	width int // bytes in a vector
}

var (
	avx2   = isa{"AVX2", 32}
	avx512 = isa{"AVX512", 64}
)

func (set isa) vector() vector {
	if set == avx512 {
		return ZMM()
	}
	return YMM()
}

func (set isa) halfVector() vector {
	if set == avx512 {
		return YMM()
	}
	return XMM()
}

func (set isa) load(from operand.Mem) vector {
	v := set.vector()
	VMOVUPS(from, v)
	return v
}

// apply returns a new vector that holds the result of op.
func (set isa) apply(op instruction, operands ...operand.Op) vector {
	result := set.vector()
	op(append(operands, result)...)
	return result
}

// repeat returns a vector with bits in each 64-bit lane.
func (set isa) repeat(bits uint64) vector {
	scalar, v := GP64(), set.vector()
	MOVQ(operand.U64(bits), scalar)
	VMOVQ(scalar, v.AsX())
	VPBROADCASTQ(v.AsX(), v)
	return v
}

func (set isa) repeat32(bits uint64) vector { return set.repeat(bits<<32 | bits) }

// storeMode says whether results go through the caches.
type storeMode bool

const (
	cached   storeMode = false
	streamed storeMode = true // needs an aligned address
)

func (mode storeMode) store(v vector, to operand.Mem) {
	if mode == streamed {
		VMOVNTPS(v, to)
	} else {
		VMOVUPS(v, to)
	}
}

func (mode storeMode) finish() {
	if mode == streamed {
		SFENCE() // so that a later store cannot publish the result before it is visible
	}
	VZEROUPPER()
	RET()
}

// signature is a function's parameters: pointers, then ints.
type signature struct{ pointers, ints []string }

func (s signature) String() string { return s.with("unsafe.Pointer") }

func (s signature) with(pointerType string) string {
	return fmt.Sprintf("(%s %s, %s int)", strings.Join(s.pointers, ", "), pointerType, strings.Join(s.ints, ", "))
}

// begin starts a function and returns its arguments in registers, by name.
func (s signature) begin(name string) map[string]reg.GPVirtual {
	TEXT(name, NOSPLIT, "func"+s.with("uintptr")) // avo knows only the predeclared types
	args := map[string]reg.GPVirtual{}
	for _, p := range slices.Concat(s.pointers, s.ints) {
		args[p] = GP64()
		Load(Param(p), args[p])
	}
	return args
}

// loop runs body at least once, then again while offset, advanced by step, is below end.
func loop(label string, offset, end reg.Register, step int, body func()) {
	Label(label)
	body()
	ADDQ(operand.I32(step), offset)
	CMPQ(offset, end)
	JB(operand.LabelRef(label))
}

func indexed(base, offset reg.Register) operand.Mem {
	return operand.Mem{Base: base, Index: offset, Scale: 1}
}
