// The two forms of the unpack kernel. docs/unpack.md explains them.

#include "batch.cuh"

// unpack serves one batch and ends.
LAUNCHED void unpack(const Batch b) {
  serve(b, [&](const Descriptor& d) { moveFragment(d, b.ring); });
}

// A Mailbox is the host memory through which one resident block is driven.
// Each word has a ring position in its low half and a cache line to itself.
struct Mailbox {
  // The end of the published work. Above it: the wanted generation, doubled,
  // plus 1 once the rank rests.
  alignas(128) u64 doorbell;
  // The position up to which the block has done its share. Above it: 0, or its
  // generation once it has left.
  alignas(128) u64 status;
};

// A Residence is the argument of the resident kernel.
struct Residence {
  Ring ring;
  Mailbox* mailboxes;
  u32* progress;  // GPU memory: where each block's predecessor stopped
  u32 end;        // of the work published before the launch
  u32 generation;
  u32 idleNanos, restNanos, lifeNanos;
};

INLINE u64 nanos() {
  u64 t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}

// awaitWork returns the end of the published work, or done if it is time to leave.
INLINE u32 awaitWork(const Residence& r, const Mailbox* box, u32 done, u64 born) {
  const u64 idleSince = nanos();
  if (idleSince - born > r.lifeNanos) return done;
  for (u64 deadline = idleSince + r.idleNanos;;) {
    u64 bell;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(bell) : "l"(&box->doorbell) : "memory");
    if (bell >> 33 != r.generation) return done;
    if (u32(bell) != done) return u32(bell);
    const u64 now = nanos();
    if (bell >> 32 & 1) deadline = min(deadline, now + r.restNanos);
    if (now > deadline) return done;
  }
}

// resident serves batches as the host publishes them. Block b takes the ring
// positions that equal b modulo the grid size, a power of two. No block waits
// for another, so the kernel advances with any number of them on the GPU.
extern "C" __global__ __launch_bounds__(kResidentWarps* kWarp) void resident(const Residence r) {
  __shared__ u32 published;
  Stage& staged = stages[threadIdx.x / kWarp];
  Mailbox* const box = r.mailboxes + blockIdx.x;
  const u64 born = nanos();
  const u32 step = gridDim.x * kResidentWarps;

  u32 done = r.progress[blockIdx.x], end = r.end;
  do {
    const u32 count = end - done;
    const u32 blockStart = (blockIdx.x - done) & (gridDim.x - 1);
    for (u32 at = blockStart + threadIdx.x / kWarp * gridDim.x; at < count; at += kMaxGroup * step) {
      const u32 group = min(kMaxGroup, (count - at + step - 1) / step);
      stage(staged, r.ring, done + at, step, group);
#pragma unroll 1
      for (u32 i = 0; i < group; i++) moveFragment(staged[i], r.ring);
    }
    done = end;

    __syncthreads();
    if (threadIdx.x == 0) {
      if (blockStart < count) publish(u64(&box->status), done);
      published = awaitWork(r, box, done, born);
    }
    __syncthreads();
    end = published;
  } while (end != done);

  if (threadIdx.x == 0) {
    r.progress[blockIdx.x] = done;
    publish(u64(&box->status), join(done, r.generation));
  }
}
