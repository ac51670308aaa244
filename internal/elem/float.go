package elem

import "math"

// The conversions below round to nearest even, keep subnormals, and turn every
// NaN into the canonical one of the narrow type, as CUDA's do.

const (
	sign32     = 1 << 31
	inf32      = 0x7f800000
	fracBits32 = 23
	bias32     = 127
)

// ToBF16 returns the bits of the bfloat16 nearest to f.
func ToBF16(f float32) uint16 {
	if f != f {
		return NaN16
	}
	return uint16(shiftToEven(math.Float32bits(f), 16))
}

// FromBF16 returns the value of a bfloat16.
func FromBF16(x uint16) float32 { return math.Float32frombits(uint32(x) << 16) }

// ToF16 returns the bits of the float16 nearest to f. It overflows to infinity.
func ToF16(f float32) uint16 {
	if f != f {
		return NaN16
	}
	return uint16(math.Float32bits(f)&sign32>>16 | min(roundMagnitude(f, 10, 15), 0x7c00))
}

// FromF16 returns the value of a float16.
func FromF16(x uint16) float32 {
	sign, magnitude := uint32(x&0x8000)<<16, uint32(x&0x7fff)
	if magnitude >= 0x7c00 {
		return math.Float32frombits(sign | inf32 | magnitude<<(fracBits32-10))
	}
	return math.Float32frombits(sign | widenMagnitude(magnitude, 10, 15))
}

// ToF8E4M3 returns the bits of the E4M3 float nearest to f. It saturates at
// ±448, infinities too.
func ToF8E4M3(f float32) uint8 {
	if f != f {
		return NaN8
	}
	return uint8(math.Float32bits(f)&sign32>>24 | min(roundMagnitude(f, 3, 7), 0x7e))
}

// FromF8E4M3 returns the value of an E4M3 float.
func FromF8E4M3(x uint8) float32 {
	sign, magnitude := uint32(x&0x80)<<24, uint32(x&0x7f)
	if magnitude == NaN8 {
		return math.Float32frombits(NaN32)
	}
	return math.Float32frombits(sign | widenMagnitude(magnitude, 3, 7))
}

// ToF8E5M2 returns the bits of the E5M2 float nearest to f. It saturates at
// ±57344, infinities too.
func ToF8E5M2(f float32) uint8 {
	if f != f {
		return NaN8
	}
	return uint8(math.Float32bits(f)&sign32>>24 | min(roundMagnitude(f, 2, 15), 0x7b))
}

// FromF8E5M2 returns the value of an E5M2 float, the upper half of a float16.
func FromF8E5M2(x uint8) float32 { return FromF16(uint16(x) << 8) }

// shiftToEven returns x / 2^n, rounded to nearest even.
func shiftToEven(x, n uint32) uint32 { return (x + 1<<(n-1) - 1 + x>>n&1) >> n }

// roundMagnitude encodes |f| in a format whose exponent has no upper limit.
func roundMagnitude(f float32, fracBits, bias uint32) uint32 {
	abs := math.Float32bits(f) &^ sign32
	if abs < (bias32+1-bias)<<fracBits32 {
		// Subnormal there. The last bit of unit weighs as much as the
		// format's, so the addition does the rounding.
		unit := (bias32 + 1 - bias + fracBits32 - fracBits) << fracBits32
		return math.Float32bits(math.Float32frombits(abs)+math.Float32frombits(unit)) - unit
	}
	return shiftToEven(abs-(bias32-bias)<<fracBits32, fracBits32-fracBits)
}

// widenMagnitude returns the float32 bits of a finite, unsigned narrow float.
func widenMagnitude(x, fracBits, bias uint32) uint32 {
	if x < 1<<fracBits {
		smallest := math.Float32frombits((bias32 + 1 - bias - fracBits) << fracBits32)
		return math.Float32bits(float32(x) * smallest)
	}
	return x<<(fracBits32-fracBits) + (bias32-bias)<<fracBits32
}
