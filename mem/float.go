package mem

import "github.com/goccl/goccl/internal/elem"

// Float16 is an IEEE 754 half-precision number.
type Float16 uint16

// ToFloat16 rounds f to nearest even. Too large a value becomes an infinity.
func ToFloat16(f float32) Float16 { return Float16(elem.ToF16(f)) }

// Float32 returns the exact value of x.
func (x Float16) Float32() float32 { return elem.FromF16(uint16(x)) }

// BFloat16 is the upper half of a float32.
type BFloat16 uint16

// ToBFloat16 rounds f to nearest even. Too large a value becomes an infinity.
func ToBFloat16(f float32) BFloat16 { return BFloat16(elem.ToBF16(f)) }

// Float32 returns the exact value of x.
func (x BFloat16) Float32() float32 { return elem.FromBF16(uint16(x)) }

// Float8E4M3 has 4 exponent and 3 fraction bits, and no infinities.
type Float8E4M3 uint8

// ToFloat8E4M3 rounds f to nearest even. Values beyond ±448 saturate,
// infinities too, and a NaN stays a NaN.
func ToFloat8E4M3(f float32) Float8E4M3 { return Float8E4M3(elem.ToF8E4M3(f)) }

// Float32 returns the exact value of x.
func (x Float8E4M3) Float32() float32 { return elem.FromF8E4M3(uint8(x)) }

// Float8E5M2 has 5 exponent and 2 fraction bits.
type Float8E5M2 uint8

// ToFloat8E5M2 rounds f to nearest even. Values beyond ±57344 saturate,
// infinities too, and a NaN stays a NaN.
func ToFloat8E5M2(f float32) Float8E5M2 { return Float8E5M2(elem.ToF8E5M2(f)) }

// Float32 returns the exact value of x.
func (x Float8E5M2) Float32() float32 { return elem.FromF8E5M2(uint8(x)) }
