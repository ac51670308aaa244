// Arithmetic on 16-byte vectors of any element type.
//
// The type and the operator are run-time values, the same for a whole warp.
// Memory bounds the kernels, so the branches cost little, and one copy of this
// code compiles in a fraction of the time of one per type and operator.
//
// Elements of under 32 bits are worked on in planes: plane p holds field p of
// each of the vector's four words, widened to a 32-bit integer or float.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// These numbers are those of package elem.
enum Type : u32 { I8 = 1, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, F8E4M3, F8E5M2 };
enum Op : u32 { Copy, Sum, Prod, Min, Max, Avg, And, Or, Xor };

#define INLINE static __device__ __forceinline__
// Not static, because nvcc would put a hash of the source's path in the name.
#define OUTLINE __device__ __noinline__

constexpr u32 kMaxPlanes = 4;

INLINE u32 sizeOf(u32 type) {
  constexpr u32 one = 1 << I8 | 1 << U8 | 1 << F8E4M3 | 1 << F8E5M2;
  constexpr u32 two = 1 << I16 | 1 << U16 | 1 << F16 | 1 << BF16;
  constexpr u32 four = 1 << I32 | 1 << U32 | 1 << F32;
  const u32 bit = 1 << type;
  return bit & four ? 4 : bit & two ? 2 : bit & one ? 1 : 8;
}

INLINE u32 planesOf(u32 size) { return size == 1 ? 4 : size == 2 ? 2 : 1; }
INLINE bool isFloat(u32 type) { return type >= F16; }
INLINE bool isSigned(u32 integerType) { return integerType & 1; }

INLINE u64 join(u32 low, u32 high) { return u64(high) << 32 | low; }
INLINE uint4 vectorOf(u64 a, u64 b) { return {u32(a), u32(a >> 32), u32(b), u32(b >> 32)}; }
INLINE uint4 operator|(uint4 a, uint4 b) { return {a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w}; }

template <class F>
INLINE uint4 each32(uint4 a, uint4 b, F f) {
  return {u32(f(a.x, b.x)), u32(f(a.y, b.y)), u32(f(a.z, b.z)), u32(f(a.w, b.w))};
}
template <class F>
INLINE uint4 each32(uint4 a, F f) {
  return {u32(f(a.x)), u32(f(a.y)), u32(f(a.z)), u32(f(a.w))};
}
template <class F>
INLINE uint4 each64(uint4 a, uint4 b, F f) {
  return vectorOf(f(join(a.x, a.y), join(b.x, b.y)), f(join(a.z, a.w), join(b.z, b.w)));
}
template <class F>
INLINE uint4 each64(uint4 a, F f) {
  return vectorOf(f(join(a.x, a.y)), f(join(a.z, a.w)));
}

INLINE float real(u32 x) { return __uint_as_float(x); }
INLINE double real(u64 x) { return __longlong_as_double(x); }
INLINE u32 bits(float x) { return __float_as_uint(x); }
INLINE u64 bits(double x) { return __double_as_longlong(x); }

template <class Word>
constexpr Word kNaN = Word(-1) >> 1;

template <class Word>
INLINE bool isNaN(Word x) {
  return real(x) != real(x);
}

// extreme is Min or Max on the bits of floats: a NaN wins, and -0 is below +0.
template <class Word>
INLINE Word extreme(bool least, Word a, Word b) {
  const Word tie = least ? a | b : a & b;
  const Word winner = (real(a) < real(b)) == least ? a : b;
  return isNaN(a) || isNaN(b) ? kNaN<Word> : real(a) == real(b) ? tie : winner;
}

INLINE float fromHalf(u32 h) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(u16(h)));
  return f;
}

INLINE u32 toHalf(u32 x) {
  u16 h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(real(x)));
  return isNaN(x) ? 0x7fff : h;
}

// An E4M3's fields, put in a float16, stand for 1/256 of its value.
INLINE float fromE4M3(u32 b) {
  return (b & 0x7f) == 0x7f ? real(kNaN<u32>) : fromHalf((b & 0x80) << 8 | (b & 0x7f) << 7) * 256;
}

// roundOff drops the low bits of x, rounding to nearest even.
INLINE u32 roundOff(u32 x, u32 drop) { return (x + (1 << (drop - 1)) - 1 + (x >> drop & 1)) >> drop; }

template <u32 fractionBits, u32 bias>
INLINE u32 toFloat8(u32 x, float largest) {
  const float magnitude = fminf(fabsf(real(x)), largest);
  const u32 normal = roundOff(bits(magnitude), 23 - fractionBits) - ((127 - bias) << fractionBits);
  const u32 subnormal = __float2uint_rn(magnitude * (1 << (bias - 1 + fractionBits)));
  const u32 code = magnitude < 1.0f / (1 << (bias - 1)) ? subnormal : normal;
  return isNaN(x) ? 0x7f : code | (x >> 24 & 0x80);
}

// widen returns one plane of v.
INLINE uint4 widen(u32 type, uint4 v, u32 plane) {
  const u32 at8 = 8 * plane, at16 = 16 * plane;
  switch (type) {
    case I8: return each32(v, [=](u32 x) { return int((signed char)(x >> at8)); });
    case U8: return each32(v, [=](u32 x) { return u8(x >> at8); });
    case I16: return each32(v, [=](u32 x) { return int(short(x >> at16)); });
    case U16: return each32(v, [=](u32 x) { return u16(x >> at16); });
    case F16: return each32(v, [=](u32 x) { return bits(fromHalf(x >> at16)); });
    case BF16: return each32(v, [=](u32 x) { return x >> at16 << 16; });
    case F8E4M3: return each32(v, [=](u32 x) { return bits(fromE4M3(x >> at8)); });
    case F8E5M2: return each32(v, [=](u32 x) { return bits(fromHalf(x >> at8 << 8)); });
    default: return v;
  }
}

// narrow undoes widen, with zeros in the other planes. Integers wrap, floats
// round, and every NaN becomes the canonical one.
INLINE uint4 narrow(u32 type, uint4 v, u32 plane) {
  const u32 at8 = 8 * plane, at16 = 16 * plane;
  switch (type) {
    case I8:
    case U8: return each32(v, [=](u32 x) { return (x & 0xff) << at8; });
    case I16:
    case U16: return each32(v, [=](u32 x) { return (x & 0xffff) << at16; });
    case F16: return each32(v, [=](u32 x) { return toHalf(x) << at16; });
    case BF16: return each32(v, [=](u32 x) { return (isNaN(x) ? 0x7fff : roundOff(x, 16)) << at16; });
    case F8E4M3: return each32(v, [=](u32 x) { return toFloat8<3, 7>(x, 448) << at8; });
    case F8E5M2: return each32(v, [=](u32 x) { return toFloat8<2, 15>(x, 57344) << at8; });
    case F32: return each32(v, [](u32 x) { return isNaN(x) ? kNaN<u32> : x; });
    case F64: return each64(v, [](u64 x) { return isNaN(x) ? kNaN<u64> : x; });
    default: return v;
  }
}

template <class Word, class Each>
INLINE uint4 applyToFloats(u32 op, Each each) {
  switch (op) {
    case Prod: return each([](Word a, Word b) { return bits(real(a) * real(b)); });
    case Min:
    case Max: return each([=](Word a, Word b) { return extreme(op == Min, a, b); });
    default: return each([](Word a, Word b) { return bits(real(a) + real(b)); });
  }
}

template <class Word, class Each>
INLINE uint4 applyToIntegers(u32 type, u32 op, Each each) {
  // Flipping the sign bit orders signed numbers like unsigned ones.
  const Word flip = isSigned(type) ? ~kNaN<Word> : 0;
  switch (op) {
    case Prod: return each([](Word a, Word b) { return a * b; });
    case Min: return each([=](Word a, Word b) { return min(a ^ flip, b ^ flip) ^ flip; });
    case Max: return each([=](Word a, Word b) { return max(a ^ flip, b ^ flip) ^ flip; });
    case And: return each([](Word a, Word b) { return a & b; });
    case Or: return each([](Word a, Word b) { return a | b; });
    case Xor: return each([](Word a, Word b) { return a ^ b; });
    default: return each([](Word a, Word b) { return a + b; });
  }
}

// apply returns a op b for two planes.
INLINE uint4 apply(u32 type, u32 op, uint4 a, uint4 b) {
  const auto words = [=](auto f) { return each32(a, b, f); };
  const auto pairs = [=](auto f) { return each64(a, b, f); };
  if (type == F64) return applyToFloats<u64>(op, pairs);
  if (isFloat(type)) return applyToFloats<u32>(op, words);
  if (type >= I64) return applyToIntegers<u64>(type, op, pairs);
  return applyToIntegers<u32>(type, op, words);
}

OUTLINE uint4 combineAny(u32 type, u32 op, uint4 a, uint4 b) {
  uint4 out = {};
#pragma unroll 1
  for (u32 plane = 0; plane < planesOf(sizeOf(type)); plane++) {
    out = out | narrow(type, apply(type, op, widen(type, a, plane), widen(type, b, plane)), plane);
  }
  return out;
}

template <Type type>
INLINE uint4 sum(uint4 a, uint4 b) {
  uint4 out = {};
#pragma unroll
  for (u32 plane = 0; plane < planesOf(sizeOf(type)); plane++) {
    out = out | narrow(type, apply(type, Sum, widen(type, a, plane), widen(type, b, plane)), plane);
  }
  return out;
}

// combine returns a op b, rounded to the type. The sums of gradients skip the
// general code's branches.
INLINE uint4 combine(u32 type, u32 op, uint4 a, uint4 b) {
  if (op == Sum && type == F32) return sum<F32>(a, b);
  if (op == Sum && type == BF16) return sum<BF16>(a, b);
  if (op == Sum && type == F16) return sum<F16>(a, b);
  return combineAny(type, op, a, b);
}

// quotient truncates. It works in 64 bits because a divisor need not fit the
// element type.
OUTLINE u64 quotient(bool isSigned, u64 x, u64 divisor) {
  const bool negative = isSigned && i64(x) < 0;
  const u64 magnitude = (negative ? -x : x) / divisor;
  return negative ? -magnitude : magnitude;
}

INLINE uint4 divide(u32 type, uint4 plane, u64 divisor) {
  if (type == F64) return each64(plane, [=](u64 x) { return bits(real(x) / double(divisor)); });
  if (isFloat(type)) return each32(plane, [=](u32 x) { return bits(real(x) / float(divisor)); });
  const bool sign = isSigned(type);
  if (type >= I64) return each64(plane, [=](u64 x) { return quotient(sign, x, divisor); });
  // The sum wraps before it is divided.
  const u32 spare = 32 - 8 * sizeOf(type);
  return each32(plane, [=](u32 x) {
    return quotient(sign, sign ? u64(i64(int(x << spare) >> spare)) : u64(x << spare >> spare), divisor);
  });
}

OUTLINE uint4 accumulatePlane(u32 type, u32 op, uint4 total, uint4 v, u32 plane, bool first) {
  const uint4 wide = widen(type, v, plane);
  return first ? wide : apply(type, op, total, wide);
}

OUTLINE uint4 finishPlane(u32 type, uint4 total, u32 plane, u64 divisor) {
  return narrow(type, divisor > 1 ? divide(type, total, divisor) : total, plane);
}

// An Accumulator reduces any number of vectors and rounds once.
struct Accumulator {
  u32 type, op;
  uint4 totals[kMaxPlanes];

  __device__ __forceinline__ void add(uint4 v, bool first) {
#pragma unroll
    for (u32 p = 0; p < kMaxPlanes; p++) {
      if (p < planesOf(sizeOf(type))) totals[p] = accumulatePlane(type, op, totals[p], v, p, first);
    }
  }

  __device__ __forceinline__ uint4 result(u64 divisor) const {
    uint4 out = {};
#pragma unroll
    for (u32 p = 0; p < kMaxPlanes; p++) {
      if (p < planesOf(sizeOf(type))) out = out | finishPlane(type, totals[p], p, divisor);
    }
    return out;
  }
};
