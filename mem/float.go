package mem

// Float16 is an IEEE 754 half-precision number.
type Float16 uint16

// BFloat16 is the upper half of a float32.
type BFloat16 uint16

// Float8E4M3 has 4 exponent and 3 fraction bits, and no infinities.
type Float8E4M3 uint8

// Float8E5M2 has 5 exponent and 2 fraction bits.
type Float8E5M2 uint8
