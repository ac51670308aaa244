// How warps share out a batch of descriptors and report its end.
#pragma once

#include "fragment.cuh"

// The host's launch shapes, in launcher.go and resident.go, match these.
constexpr u32 kLaunchWarps = 4, kResidentWarps = 16;  // in a block
constexpr u32 kMaxGroup = 4;                         // descriptors that a warp stages at once

// Each warp has a Stage to itself.
using Stage = Descriptor[kMaxGroup];
__shared__ Stage stages[kResidentWarps];
static_assert(kResidentWarps >= kLaunchWarps);

// A Batch is the argument of a launched kernel.
struct Batch {
  Ring ring;
  u32* arrivals;  // GPU memory, 0 between kernels
  u64 done;       // the host word that receives first + count
  u64 first;      // a ring position
  u32 count;
  u32 group;  // descriptors for each warp

  __device__ u32 warps() const { return (count + group - 1) / group; }
};

// stage fetches count descriptors, step positions apart, in one trip to the host.
INLINE void stage(Stage& staged, Ring ring, u32 first, u32 step, u32 count) {
  __syncwarp();
  if (lane() < 2 * count) {
    reinterpret_cast<uint4*>(staged)[lane()] = load128(ring.at(first + lane() / 2 * step) + lane() % 2 * kVector);
  }
  __syncwarp();
}

// publish stores a host word, after all the writes that this thread has seen.
INLINE void publish(u64 addr, u64 x) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(addr), "l"(x) : "memory");
}

// arrive is called by each of the batch's warps. The last one tells the host.
INLINE void arrive(const Batch& b) {
  __syncwarp();
  if (lane() != 0) return;
  const u32 last = b.warps() - 1;
  u32 before = 0;
  if (last != 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(b.arrivals), "r"(last) : "memory");
  }
  if (before == last) publish(b.done, b.first + b.count);
}

// serve calls move on each descriptor of this warp's share of b.
template <class Move>
INLINE void serve(const Batch& b, Move move) {
  Stage& staged = stages[threadIdx.x / kWarp];
  const u32 start = (blockIdx.x * kLaunchWarps + threadIdx.x / kWarp) * b.group;
  if (start >= b.count) return;
  const u32 count = min(b.group, b.count - start);
  stage(staged, b.ring, b.first + start, 1, count);
#pragma unroll 1
  for (u32 i = 0; i < count; i++) move(staged[i]);
  arrive(b);
}

// Five blocks on a multiprocessor leave each thread enough registers.
#define LAUNCHED extern "C" __global__ __launch_bounds__(kLaunchWarps* kWarp, 5)
