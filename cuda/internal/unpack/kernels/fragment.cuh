// How one warp moves one fragment.
#pragma once

#include "elements.cuh"

constexpr u32 kWarp = 32, kAllLanes = 0xffffffff, kVector = 16;

// A Descriptor is an entry of the ring, as ring.go writes it.
struct alignas(kVector) Descriptor {
  u64 dst;
  u64 src;   // in a fold, the ring position of its table, or its only source's distance from dst
  u64 with;  // in a fold, the divisor
  u16 len;
  u16 sources;  // not 0 in a fold
  u8 type, op;
  u8 skewed;  // whether an input's alignment within a vector differs from dst's
};

// A fold's table gives each source's distance from dst. Its entries are
// Descriptors of length 0.
constexpr u32 kOffsetsPerEntry = 3;

struct Ring {
  u64 base;
  u32 mask;

  __device__ u64 at(u32 position) const { return base + (position & mask) * sizeof(Descriptor); }
};

INLINE u32 lane() { return threadIdx.x % kWarp; }

// Loads are volatile: the host, a NIC or a peer rewrites the same addresses
// while a kernel runs, so no cache may answer for them.
INLINE uint4 load128(u64 addr) {
  uint4 v;
  asm volatile("ld.volatile.global.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(addr)
               : "memory");
  return v;
}

INLINE u64 load64(u64 addr) {
  u64 x;
  asm volatile("ld.volatile.global.u64 %0, [%1];" : "=l"(x) : "l"(addr) : "memory");
  return x;
}

INLINE u32 load32(u64 addr) {
  u32 x;
  asm volatile("ld.volatile.global.u32 %0, [%1];" : "=r"(x) : "l"(addr) : "memory");
  return x;
}

INLINE u32 load16(u64 addr) {
  u32 x;
  asm volatile("ld.volatile.global.u16 %0, [%1];" : "=r"(x) : "l"(addr) : "memory");
  return x;
}

INLINE u32 load8(u64 addr) {
  u32 x;
  asm volatile("ld.volatile.global.u8 %0, [%1];" : "=r"(x) : "l"(addr) : "memory");
  return x;
}

INLINE void store128(u64 addr, uint4 v) {
  asm volatile("st.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(addr), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

INLINE void store8(u64 addr, u32 x) { asm volatile("st.global.u8 [%0], %1;" ::"l"(addr), "r"(x) : "memory"); }

// Loads of one line of host memory go one after another, a microsecond each, so
// an element is loaded whole if it is aligned.
INLINE u64 loadElement(u64 addr, u32 size) {
  if ((addr & (size - 1)) == 0) {
    return size == 1 ? load8(addr) : size == 2 ? load16(addr) : size == 4 ? load32(addr) : load64(addr);
  }
  u64 x = 0;
#pragma unroll 1
  for (u32 i = 0; i < size; i++) x |= u64(load8(addr + i)) << 8 * i;
  return x;
}

INLINE void storeElement(u64 addr, u32 size, u64 x) {
#pragma unroll 1
  for (u32 i = 0; i < size; i++) store8(addr + i, u32(x >> 8 * i));
}

// A Layout cuts a fragment into a body of vectors that are aligned in dst, and
// a head and a tail of under 32 bytes, of which a lane takes one element each.
// With skewed inputs the body leaves a vector's room on both sides, so that its
// aligned loads never reach outside the fragment.
struct Layout {
  u32 head, vectors, tail, len;

  __device__ __forceinline__ explicit Layout(const Descriptor& d) : len(d.len) {
    const u32 margin = d.skewed ? kVector : 0;
    head = min(len, -u32(d.dst) % kVector + margin);
    vectors = (max(len - head, margin) - margin) / kVector;
    tail = head + vectors * kVector;
  }

  __device__ __forceinline__ bool hasEdges() const { return vectors * kVector != len; }

  // loadEdges returns this lane's head and tail elements as one vector.
  __device__ __forceinline__ uint4 loadEdges(u64 addr, u32 size) const {
    const u32 at = lane() * size;
    return vectorOf(at < head ? loadElement(addr + at, size) : 0,
                    tail + at < len ? loadElement(addr + tail + at, size) : 0);
  }

  __device__ __forceinline__ void storeEdges(u64 addr, u32 size, uint4 v) const {
    const u32 at = lane() * size;
    if (at < head) storeElement(addr + at, size, join(v.x, v.y));
    if (tail + at < len) storeElement(addr + tail + at, size, join(v.z, v.w));
  }
};

// shifted returns the 16 bytes that start skew bytes into a and go on in b.
INLINE uint4 shifted(uint4 a, uint4 b, u32 skew) {
  if (skew & 8) a = {a.z, a.w, b.x, b.y}, b = {b.z, b.w, 0, 0};
  if (skew & 4) a = {a.y, a.z, a.w, b.x}, b.x = b.y;
  const u32 n = skew % 4 * 8;
  return {__funnelshift_r(a.x, a.y, n), __funnelshift_r(a.y, a.z, n), __funnelshift_r(a.z, a.w, n),
          __funnelshift_r(a.w, b.x, n)};
}

// A Tile is rows × 32 consecutive vectors of an input, at any alignment. All
// its loads are aligned and in flight at once. If the input is skewed, a lane
// completes its vector with bytes from the next lane's.
template <u32 rows>
struct Tile {
  uint4 loaded[rows + 1] = {};
  u32 skew;

  // The input has count vectors left at addr.
  __device__ __forceinline__ Tile(u64 addr, u32 count) : skew(addr % kVector) {
    const u32 needed = min(count, rows * kWarp) + (skew != 0);
#pragma unroll
    for (u32 r = 0; r <= rows; r++) {
      const u32 i = r * kWarp + lane();
      if (i < needed) loaded[r] = load128(addr - skew + i * kVector);
    }
  }

  // The whole warp calls row together.
  __device__ __forceinline__ uint4 row(u32 r) const {
    if (skew == 0) return loaded[r];
    const uint4 offered = lane() == 0 ? loaded[r + 1] : loaded[r];
    const uint4 next = each32(offered, [](u32 x) { return __shfl_sync(kAllLanes, x, (lane() + 1) % kWarp); });
    return shifted(loaded[r], next, skew);
  }
};

INLINE void copyFragment(const Descriptor& d) {
  constexpr u32 rows = 8;  // a whole page in flight
  const Layout cut(d);
  // The edges are loaded first and stored last, to share the body's latency.
  const uint4 edges = cut.loadEdges(d.src, 1);
  const u64 dst = d.dst + cut.head, src = d.src + cut.head;
#pragma unroll 1
  for (u32 first = 0; first < cut.vectors; first += rows * kWarp) {
    const Tile<rows> in(src + first * kVector, cut.vectors - first);
#pragma unroll
    for (u32 r = 0; r < rows; r++) {
      const u32 i = first + r * kWarp + lane();
      const uint4 v = in.row(r);
      if (i < cut.vectors) store128(dst + i * kVector, v);
    }
  }
  cut.storeEdges(d.dst, 1, edges);
}

INLINE void reduceFragment(const Descriptor& d) {
  constexpr u32 rows = 4;
  const Layout cut(d);
  const u32 type = d.type, op = d.op;
  if (cut.hasEdges()) {
    const u32 size = sizeOf(type);
    cut.storeEdges(d.dst, size, combineAny(type, op, cut.loadEdges(d.with, size), cut.loadEdges(d.src, size)));
  }
#pragma unroll 1
  for (u32 first = 0; first < cut.vectors; first += rows * kWarp) {
    const u32 at = cut.head + first * kVector;
    const Tile<rows> b(d.src + at, cut.vectors - first), a(d.with + at, cut.vectors - first);
#pragma unroll
    for (u32 r = 0; r < rows; r++) {
      const u32 i = r * kWarp + lane();
      const uint4 v = combine(type, op, a.row(r), b.row(r));
      if (first + i < cut.vectors) store128(d.dst + at + i * kVector, v);
    }
  }
}

INLINE void foldFragment(const Descriptor& d, Ring ring) {
  const Layout cut(d);
  const u32 size = sizeOf(d.type);
  const auto offsetOf = [&](u32 source) {
    return load64(ring.at(u32(d.src) + source / kOffsetsPerEntry) + source % kOffsetsPerEntry * sizeof(u64));
  };
  // The table is in host memory, so each lane keeps one of its first offsets.
  const u64 kept = d.sources == 1 ? d.src : lane() < d.sources ? offsetOf(lane()) : 0;
  const auto fold = [&](auto load) {
    Accumulator total{d.type, d.op};
#pragma unroll 1
    for (u32 s = 0; s < d.sources; s++) {
      total.add(load(d.dst + (s < kWarp ? __shfl_sync(kAllLanes, kept, s) : offsetOf(s))), s == 0);
    }
    return total.result(d.with);
  };
  if (cut.hasEdges()) cut.storeEdges(d.dst, size, fold([&](u64 src) { return cut.loadEdges(src, size); }));
#pragma unroll 1
  for (u32 first = 0; first < cut.vectors; first += kWarp) {
    const u32 at = cut.head + first * kVector;
    const uint4 v = fold([&](u64 src) { return Tile<1>(src + at, cut.vectors - first).row(0); });
    if (first + lane() < cut.vectors) store128(d.dst + at + lane() * kVector, v);
  }
}

INLINE void moveFragment(const Descriptor& d, Ring ring) {
  if (d.op == Copy) {
    copyFragment(d);
  } else if (d.sources == 0) {
    reduceFragment(d);
  } else {
    foldFragment(d, ring);
  }
}
