package mem_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/mem"
)

func TestNarrowFloatEncodings(t *testing.T) {
	inf := float32(math.Inf(1))
	for _, tc := range []struct {
		value float32
		f16   mem.Float16
		bf16  mem.BFloat16
		e4m3  mem.Float8E4M3
		e5m2  mem.Float8E5M2
	}{
		{1, 0x3c00, 0x3f80, 0x38, 0x3c},
		{-2.5, 0xc100, 0xc020, 0xc2, 0xc1},
		{float32(math.Copysign(0, -1)), 0x8000, 0x8000, 0x80, 0x80},
		{0x1p-9, 0x1800, 0x3b00, 0x01, 0x18},
		{0x1p-24, 0x0001, 0x3380, 0x00, 0x00},
		{1.125, 0x3c80, 0x3f90, 0x39, 0x3c},
		{1.375, 0x3d80, 0x3fb0, 0x3b, 0x3e},
		{0x1p20, 0x7c00, 0x4980, 0x7e, 0x7b},
		{-inf, 0xfc00, 0xff80, 0xfe, 0xfb},
		{float32(math.NaN()), 0x7fff, 0x7fff, 0x7f, 0x7f},
	} {
		assert.Equal(t, tc.f16, mem.ToFloat16(tc.value), "float16 of %g", tc.value)
		assert.Equal(t, tc.bf16, mem.ToBFloat16(tc.value), "bfloat16 of %g", tc.value)
		assert.Equal(t, tc.e4m3, mem.ToFloat8E4M3(tc.value), "E4M3 of %g", tc.value)
		assert.Equal(t, tc.e5m2, mem.ToFloat8E5M2(tc.value), "E5M2 of %g", tc.value)
	}
}

func TestLargestNarrowFloats(t *testing.T) {
	assert.Equal(t, []float32{65504, 0x1.fep127, 448, 57344}, []float32{
		mem.Float16(0x7bff).Float32(), mem.BFloat16(0x7f7f).Float32(),
		mem.Float8E4M3(0x7e).Float32(), mem.Float8E5M2(0x7b).Float32(),
	})
}
