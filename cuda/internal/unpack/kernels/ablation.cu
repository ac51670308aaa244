// Copy-only variants of the launched kernel that each lack one feature. Only
// the benchmarks load them.

#include "batch.cuh"

// complete lacks nothing, and is what the others are compared with.
LAUNCHED void complete(const Batch b) {
  serve(b, [](const Descriptor& d) { copyFragment(d); });
}

// noPayload fetches the descriptors and moves nothing.
LAUNCHED void noPayload(const Batch b) {
  serve(b, [](const Descriptor&) {});
}

template <class Word>
INLINE void copyWords(const Descriptor& d) {
  constexpr u32 rows = 8;
  const auto src = reinterpret_cast<const volatile Word*>(d.src);
  const auto dst = reinterpret_cast<Word*>(d.dst);
  const u32 count = d.len / sizeof(Word);
  for (u32 first = lane(); first < count; first += rows * kWarp) {
    Word words[rows];
#pragma unroll
    for (u32 r = 0; r < rows; r++) {
      if (first + r * kWarp < count) words[r] = src[first + r * kWarp];
    }
#pragma unroll
    for (u32 r = 0; r < rows; r++) {
      if (first + r * kWarp < count) dst[first + r * kWarp] = words[r];
    }
  }
}

INLINE void copyNarrowly(const Descriptor& d) {
  if ((d.dst | d.src | d.len) % sizeof(u32) == 0) {
    copyWords<u32>(d);
  } else {
    copyWords<u8>(d);
  }
}

LAUNCHED void noVectors(const Batch b) {
  serve(b, [](const Descriptor& d) { copyNarrowly(d); });
}

LAUNCHED void noSkewedVectors(const Batch b) {
  serve(b, [](const Descriptor& d) { d.skewed ? copyNarrowly(d) : copyFragment(d); });
}

// noStaging fetches each descriptor from the host when its turn comes.
LAUNCHED void noStaging(const Batch b) {
  const u32 start = (blockIdx.x * kLaunchWarps + threadIdx.x / kWarp) * b.group;
  if (start >= b.count) return;
  for (u32 i = start; i < min(start + b.group, b.count); i++) {
    const u64 entry = b.ring.at(b.first + i);
    const uint4 halves[2] = {load128(entry), load128(entry + kVector)};
    Descriptor d;
    memcpy(&d, halves, sizeof d);
    copyFragment(d);
  }
  arrive(b);
}

// blockBarriers keeps a block's warps in step, fragment by fragment.
LAUNCHED void blockBarriers(const Batch b) {
  Stage& staged = stages[threadIdx.x / kWarp];
  const u32 start = (blockIdx.x * kLaunchWarps + threadIdx.x / kWarp) * b.group;
  const u32 count = start < b.count ? min(b.group, b.count - start) : 0;
  stage(staged, b.ring, b.first + start, 1, count);
  for (u32 i = 0; i < b.group; i++) {
    __syncthreads();
    if (i < count) copyFragment(staged[i]);
  }
  __syncthreads();
  if (count != 0) arrive(b);
}
