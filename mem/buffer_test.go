package mem_test

import (
	"fmt"
	"strconv"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/mem"
)

func inside(b mem.Buffer) span.View { return span.Opaque(b).View() }

func checkOf[T mem.Element](t *testing.T, want mem.DType) {
	t.Helper()
	s := make([]T, 3, 5)
	b := mem.Of(s)
	assert.Equal(t, want, b.DType())
	assert.Equal(t, 3, b.Len())
	assert.Equal(t, span.Span{Host: unsafe.Pointer(&s[0]), Len: 3 * int(unsafe.Sizeof(s[0]))}, inside(b).Span)

	assert.Equal(t, want, mem.Of[T](nil).DType())
	assert.Zero(t, mem.Of[T](nil).Len())
}

func TestOf(t *testing.T) {
	checkOf[int8](t, mem.I8)
	checkOf[uint8](t, mem.U8)
	checkOf[int16](t, mem.I16)
	checkOf[uint16](t, mem.U16)
	checkOf[int32](t, mem.I32)
	checkOf[uint32](t, mem.U32)
	checkOf[int64](t, mem.I64)
	checkOf[uint64](t, mem.U64)
	checkOf[float32](t, mem.F32)
	checkOf[float64](t, mem.F64)
	checkOf[mem.Float16](t, mem.F16)
	checkOf[mem.BFloat16](t, mem.BF16)
	checkOf[mem.Float8E4M3](t, mem.F8E4M3)
	checkOf[mem.Float8E5M2](t, mem.F8E5M2)
	checkOf[int](t, map[int]mem.DType{32: mem.I32, 64: mem.I64}[strconv.IntSize])
	checkOf[uint](t, map[int]mem.DType{32: mem.U32, 64: mem.U64}[strconv.IntSize])
}

func TestOfDoesNotAllocate(t *testing.T) {
	s, total := make([]float32, 8), 0
	assert.Zero(t, testing.AllocsPerRun(10, func() { total += mem.Of(s).Slice(1, 3).Len() }))
}

func TestZeroBuffer(t *testing.T) {
	var b mem.Buffer
	assert.Zero(t, b.Len())
	assert.Zero(t, b.DType())
	assert.Zero(t, b.Slice(0, 0).Len())
}

func TestView(t *testing.T) {
	raw := make([]byte, 9)
	b, err := mem.View(raw[1:], mem.F32)
	require.NoError(t, err)
	assert.Equal(t, mem.F32, b.DType())
	assert.Equal(t, 2, b.Len())
	assert.Same(t, &raw[1], &inside(b).Bytes()[0])

	type point struct{ XY [2]float32 }
	b, err = mem.View(make([]point, 3), mem.F32)
	require.NoError(t, err)
	assert.Equal(t, 6, b.Len())

	b, err = mem.View[byte](nil, mem.BF16)
	require.NoError(t, err)
	assert.Zero(t, b.Len())
}

func viewError[T any](count int, t mem.DType) error {
	_, err := mem.View(make([]T, count), t)
	return err
}

func TestViewRefuses(t *testing.T) {
	for cause, errs := range map[string][]error{
		"not an element type": {viewError[byte](8, 0), viewError[byte](8, 200)},
		"not a whole number":  {viewError[byte](7, mem.F32), viewError[uint16](1, mem.F64)},
		"holds pointers": {
			viewError[*int](1, mem.U8), viewError[string](1, mem.U8), viewError[[]byte](1, mem.U8),
			viewError[any](1, mem.U8), viewError[unsafe.Pointer](1, mem.U8), viewError[func()](1, mem.U8),
			viewError[map[int]int](1, mem.U8), viewError[chan int](1, mem.U8), viewError[struct{ P [2]*int }](0, mem.U8),
		},
	} {
		for _, err := range errs {
			require.ErrorIs(t, err, fault.ErrInvalid, cause)
			assert.ErrorContains(t, err, cause)
		}
	}
}

func TestSlice(t *testing.T) {
	s := make([]int32, 10)
	b := mem.Of(s).Slice(2, 9).Slice(1, 4)
	assert.Equal(t, mem.I32, b.DType())
	assert.Equal(t, span.Span{Host: unsafe.Pointer(&s[3]), Len: 12}, inside(b).Span)

	empty := b.Slice(3, 3)
	assert.Zero(t, empty.Len())
	assert.Equal(t, mem.I32, empty.DType())

	for _, bounds := range [][2]int{{-1, 2}, {2, 1}, {0, 4}, {4, 4}} {
		want := fmt.Sprintf("mem: slice bounds out of range [%d:%d] with length 3", bounds[0], bounds[1])
		assert.PanicsWithValue(t, want, func() { b.Slice(bounds[0], bounds[1]) })
	}
}

func TestSliceOnGPUKeepsTheStream(t *testing.T) {
	b := mem.Buffer(span.Hide(span.View{Span: span.Span{Addr: 0x1000, Len: 80}, Type: mem.F64, Stream: 7}))
	assert.Equal(t, span.View{Span: span.Span{Addr: 0x1010, Len: 24}, Type: mem.F64, Stream: 7}, inside(b.Slice(2, 5)))
}
