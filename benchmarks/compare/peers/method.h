// The method by which every peer is timed. It is the method of
// `goccl bench --rounds R --round-time T`.
//
// A peer's program starts with the arguments OP SIZES ROUNDS ROUND_SECONDS.
// For each size its rank 0 prints "result BYTES WRONG US US ...": the number of
// wrong elements, then the slowest rank's mean time per call in each round.
#pragma once

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

[[noreturn]] inline void fail(const std::string& why) {
  fprintf(stderr, "%s\n", why.c_str());
  _Exit(1);
}

struct Job {
  std::string op;  // all_reduce, all_gather, pingpong or send
  std::vector<size_t> sizes;
  int rounds;
  double roundSeconds;
  std::vector<std::string> extra;  // the peer's own arguments

  Job(int argc, char** argv, int extraCount) {
    if (argc != 5 + extraCount) fail("want OP SIZES ROUNDS ROUND_SECONDS and " + std::to_string(extraCount) + " more");
    op = argv[1];
    std::istringstream list(argv[2]);
    for (std::string size; std::getline(list, size, ',');) sizes.push_back(std::stoull(size));
    rounds = std::stoi(argv[3]);
    roundSeconds = std::stod(argv[4]);
    extra.assign(argv + 5, argv + argc);
  }
};

// Group is how ranks meet outside the timed calls.
struct Group {
  int rank = 0, size = 0;
  virtual ~Group() = default;
  virtual void barrier() = 0;
  virtual double max(double mine) = 0;
};

// Buffers holds one rank's float32 input and output, from an ordinary malloc.
class Buffers {
 public:
  const size_t srcCount, dstCount;
  float* const src;
  float* const dst;

  Buffers(const std::string& op, const Group& group, size_t nbytes)
      : srcCount(nbytes / sizeof(float) / (op == "all_gather" ? group.size : 1)),
        dstCount(srcCount * (op == "all_gather" ? group.size : 1)),
        src(static_cast<float*>(malloc(srcCount * sizeof(float)))),
        dst(static_cast<float*>(malloc(dstCount * sizeof(float)))),
        op_(op),
        group_(group) {
    if (!src || !dst) fail("out of memory");
    for (size_t i = 0; i < srcCount; i++) src[i] = input(group.rank, i);
  }
  Buffers(const Buffers&) = delete;
  ~Buffers() {
    free(src);
    free(dst);
  }

  void poison() { memset(dst, 0xff, dstCount * sizeof(float)); }

  size_t wrong() const {
    const int n = group_.size;
    if (op_ == "all_reduce") return differing(dst, n, n * (n - 1) / 2);
    if (op_ == "send" && group_.rank == 0) return 0;
    if (op_ != "all_gather") return differing(dst, 1, 1 - group_.rank);
    size_t wrong = 0;
    for (int from = 0; from < n; from++) wrong += differing(dst + from * srcCount, 1, from);
    return wrong;
  }

 private:
  // A prime, so that a chunk in the wrong place shows.
  static constexpr size_t kPeriod = 8191;

  static float input(int rank, size_t i) { return rank * kPeriod + i % kPeriod + 1; }

  // Compares with the sum of the inputs of `terms` ranks, whose numbers add up to rankSum.
  size_t differing(const float* got, int terms, int rankSum) const {
    size_t wrong = 0;
    for (size_t base = 0; base < srcCount; base += kPeriod) {
      const int length = std::min(kPeriod, srcCount - base);
      for (int i = 0; i < length; i++) wrong += got[base + i] != float(rankSum * int(kPeriod) + terms * (i + 1));
    }
    return wrong;
  }

  const std::string op_;
  const Group& group_;
};

// Call is one operation, ready to be repeated. A peer that works on copies of
// the Buffers moves them in upload and download.
struct Call {
  std::function<void()> run;
  std::function<void()> upload = [] {};
  std::function<void()> download = [] {};
};

// Returns the slowest rank's mean seconds per call.
inline double timeRound(Group& group, const Call& call, long iters) {
  group.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (long i = 0; i < iters; i++) call.run();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  return group.max(took.count() / iters);
}

// Warms up with ever longer rounds, and returns how many calls fill one.
inline long calibrate(Group& group, const Call& call, double roundSeconds) {
  for (long iters = 1;; iters *= 4) {
    const double each = timeRound(group, call, iters);
    if (each * iters >= roundSeconds / 4) return std::max(1L, long(roundSeconds / each));
  }
}

inline void measure(const Job& job, Group& group, const std::function<Call(Buffers&)>& prepare) {
  const int transfers = job.op == "pingpong" ? 2 : 1;
  for (size_t nbytes : job.sizes) {
    Buffers buffers(job.op, group, nbytes);
    const Call call = prepare(buffers);
    buffers.poison();
    call.upload();
    timeRound(group, call, 1);  // connects, and touches every page

    std::string times;
    const long iters = calibrate(group, call, job.roundSeconds);
    for (int i = 0; i < job.rounds; i++) times += " " + std::to_string(timeRound(group, call, iters) * 1e6 / transfers);

    buffers.poison();
    call.upload();
    timeRound(group, call, 1);
    call.download();
    const double wrong = group.max(buffers.wrong());
    if (group.rank == 0) {
      printf("result %zu %.0f%s\n", nbytes, wrong, times.c_str());
      fflush(stdout);
    }
  }
}

// Runs two ranks as threads of this process.
inline void runTwoThreads(const std::function<void(Group&)>& body) {
  struct Threads : Group {
    std::barrier<>* gate;
    double* values;
    void barrier() override { gate->arrive_and_wait(); }
    double max(double mine) override {
      values[rank] = mine;
      barrier();
      const double greatest = std::max(values[0], values[1]);
      barrier();
      return greatest;
    }
  };
  std::barrier<> gate(2);
  double values[2];
  auto runRank = [&](int rank) {
    Threads group;
    group.rank = rank;
    group.size = 2;
    group.gate = &gate;
    group.values = values;
    body(group);
  };
  std::jthread second(runRank, 1);
  runRank(0);
}
