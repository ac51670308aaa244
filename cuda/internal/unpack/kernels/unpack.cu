// The three forms of the unpack kernel. docs/unpack.md explains them.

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

// serveShare moves this block's descriptors from position done up to end, and reports
// whether it had any. Block b takes the positions that equal b modulo the grid size, a
// power of two.
INLINE bool serveShare(Ring ring, u32 done, u32 end) {
  Stage& staged = stages[threadIdx.x / kWarp];
  const u32 count = end - done, step = gridDim.x * kResidentWarps;
  const u32 blockStart = (blockIdx.x - done) & (gridDim.x - 1);
  for (u32 at = blockStart + threadIdx.x / kWarp * gridDim.x; at < count; at += kMaxGroup * step) {
    const u32 group = min(kMaxGroup, (count - at + step - 1) / step);
    stage(staged, ring, done + at, step, group);
#pragma unroll 1
    for (u32 i = 0; i < group; i++) moveFragment(staged[i], ring);
  }
  __syncthreads();
  return blockStart < count;
}

// resident serves batches as the host publishes them. No block waits for another, so the
// kernel advances with any number of them on the GPU.
extern "C" __global__ __launch_bounds__(kResidentWarps* kWarp) void resident(const Residence r) {
  __shared__ u32 published;
  Mailbox* const box = r.mailboxes + blockIdx.x;
  const u64 born = nanos();

  u32 done = r.progress[blockIdx.x], end = r.end;
  do {
    const bool served = serveShare(r.ring, done, end);
    done = end;
    if (threadIdx.x == 0) {
      if (served) publish(u64(&box->status), done);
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

// These match the constants in hold.go.
constexpr u32 kArrivals = 1 << 15;
constexpr u64 kPass = 1ull << 32, kSilent = 1ull << 33;
constexpr u32 kLeave = 1u << 31;

// An Order is the host memory of one hold.
struct Order {
  // The last turn that is released. Above it: kPass, which releases all, and kSilent.
  u64 release;
  u64 arrived;  // the latest turn
  u64 dropped;  // no kernel uses this or what follows
  u32 knock, gate;
};

// A Stay is the argument of the hold kernel. A graph freezes it, so the kernel counts its
// own turns.
struct Stay {
  Ring ring;
  // All holds share these. Above its position a doorbell names the hold and turn that are
  // to serve, and a status has nothing.
  Mailbox* mailboxes;
  const Order* orders;
  u64* arrivals;  // a ring in host memory, or null if the host watches the hold's Order
  u64* entries;   // GPU memory: the arrivals so far, and then each hold's blocks so far
  u32 hold;
  u32 stride;  // a block reports its progress after at most so many positions
};

// announce appends to the ring of arrivals.
INLINE void announce(const Stay& s, u32 turn) {
  const u64 position = atomicAdd(s.entries, 1ull);
  publish(u64(s.arrivals + position % kArrivals), join(s.hold << 16 | u16(position / kArrivals + 1), turn));
}

// enter returns the hold's turn. The last block to get onto the GPU announces it.
INLINE u32 enter(const Stay& s) {
  const u64 before = atomicAdd(s.entries + s.hold, 1ull);
  const u32 turn = u32(before >> (__ffs(gridDim.x) - 1)) + 1;
  if ((u32(before + 1) & (gridDim.x - 1)) != 0) return turn;
  const Order* const order = s.orders + s.hold;
  if (s.arrivals && !(load64(u64(&order->release)) & kSilent)) announce(s, turn);
  publish(u64(&order->arrived), turn);
  return turn;
}

// A Share is the ring positions that a block has yet to look at. An empty one says to leave.
struct Share {
  u32 done, end;
};

// awaitShare waits for work or for the release. done is valid if the block has served before.
INLINE Share awaitShare(const Stay& s, const Mailbox* box, u32 turn, bool served, u32 done) {
  const u32 name = s.hold << 16 | u16(turn);
  for (u32 polls = 1;; polls++) {
    u64 bell;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(bell) : "l"(&box->doorbell) : "memory");
    if (u32(bell >> 32) == (name | kLeave)) return {};
    if (u32(bell >> 32) == name) {
      if (!served) done = load32(u64(&box->status));  // where the hold before this one stopped
      served = true;
      // A block that had no share may find the status of the next hold, which is beyond its bell.
      if (int(u32(bell) - done) > 0) return {done, u32(bell)};
    } else if (polls % 8 == 0) {
      const u64 release = load64(u64(&s.orders[s.hold].release));
      if (release & kPass || int(u32(release) - turn) >= 0) return {};
    } else if (polls > 32) {
      __nanosleep(2000);  // loads of one line take turns, and another hold may be serving
    }
  }
}

// hold keeps its stream waiting until the host releases it, and serves batches meanwhile if
// the host picks it.
extern "C" __global__ __launch_bounds__(kResidentWarps* kWarp) void hold(const Stay s) {
  __shared__ Share published;
  Mailbox* const box = s.mailboxes + blockIdx.x;
  const u32 turn = threadIdx.x == 0 ? enter(s) : 0;
  u32 done = 0;
  for (bool served = false;; served = true) {
    if (threadIdx.x == 0) published = awaitShare(s, box, turn, served, done);
    __syncthreads();
    const Share share = published;
    if (share.done == share.end) return;
    for (done = share.done; done != share.end;) {
      const u32 from = done;
      done += min(share.end - from, s.stride);
      if (serveShare(s.ring, from, done) && threadIdx.x == 0) publish(u64(&box->status), done);
    }
  }
}
