package reduce

import (
	"sync"
	"unsafe"

	"github.com/goccl/goccl/internal/elem"
)

// viaFloat32 returns the Func for the narrow type t, given that for float32.
func viaFloat32(t elem.Type, wide Func) Func {
	size := t.Size()
	return func(dst, a, b unsafe.Pointer, nbytes int) {
		var x, y [32]float32 // few, since even the shortest call has to zero them
		px, py := noescape(start(x[:])), noescape(start(y[:]))
		for offset := 0; offset < nbytes; offset += len(x) * size {
			count := min(len(x), (nbytes-offset)/size)
			widen(t, x[:count], unsafe.Add(a, offset))
			widen(t, y[:count], unsafe.Add(b, offset))
			wide(px, px, py, 4*count)
			round(t, unsafe.Add(dst, offset), x[:count])
		}
	}
}

// tabulated returns a Func that looks up the results of f, which works on
// single bytes. The first call makes the table.
func tabulated(f Func) Func {
	table := sync.OnceValue(func() *[256][256]byte {
		var results [256][256]byte
		for a := range results {
			var as [256]byte
			for b := range as {
				as[b], results[a][b] = byte(a), byte(b)
			}
			bs := start(results[a][:])
			f(bs, noescape(start(as[:])), bs, len(as))
		}
		return &results
	})
	return func(dst, a, b unsafe.Pointer, nbytes int) { lookUp(table(), dst, a, b, nbytes) }
}

func lookUp(results *[256][256]byte, dst, a, b unsafe.Pointer, nbytes int) {
	for i := range nbytes {
		x, y := *at[byte](a, i), *at[byte](b, i)
		*at[byte](dst, i) = results[x][y]
	}
}

var valuesE4M3, valuesE5M2 = allValues(elem.FromF8E4M3), allValues(elem.FromF8E5M2)

func allValues(value func(uint8) float32) (values [256]float32) {
	for x := range values {
		values[x] = value(uint8(x))
	}
	return values
}

// widen fills dst from the narrow floats at src.
func widen(t elem.Type, dst []float32, src unsafe.Pointer) {
	switch t {
	case elem.F16:
		for i := range dst {
			dst[i] = elem.FromF16(*at[uint16](src, 2*i))
		}
	case elem.BF16:
		for i := range dst {
			dst[i] = elem.FromBF16(*at[uint16](src, 2*i))
		}
	case elem.F8E4M3:
		for i := range dst {
			dst[i] = valuesE4M3[*at[uint8](src, i)]
		}
	case elem.F8E5M2:
		for i := range dst {
			dst[i] = valuesE5M2[*at[uint8](src, i)]
		}
	}
}

// round stores src at dst as narrow floats.
func round(t elem.Type, dst unsafe.Pointer, src []float32) {
	switch t {
	case elem.F16:
		for i, x := range src {
			*at[uint16](dst, 2*i) = elem.ToF16(x)
		}
	case elem.BF16:
		for i, x := range src {
			*at[uint16](dst, 2*i) = elem.ToBF16(x)
		}
	case elem.F8E4M3:
		for i, x := range src {
			*at[uint8](dst, i) = elem.ToF8E4M3(x)
		}
	case elem.F8E5M2:
		for i, x := range src {
			*at[uint8](dst, i) = elem.ToF8E5M2(x)
		}
	}
}
