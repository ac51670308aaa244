// Times Gloo over TCP. Its own arguments are RANKS ALGORITHM MODE, and it forks
// the ranks itself.
//
// The algorithm "function" is Gloo's function API, which PyTorch uses. The
// others are its older classes, which alone can do without the I/O thread, in
// the modes "blocking" and "polling". They reduce in place, after a copy.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include <gloo/allgather.h>
#include <gloo/allgather_ring.h>
#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/rendezvous/prefix_store.h>
#include <gloo/transport/tcp/device.h>

#include "method.h"

using Context = std::shared_ptr<gloo::Context>;
using Reducer = void (*)(void*, const void*, const void*, size_t);

static Context connect(int rank, int size, const std::string& dir, const std::string& name) {
  gloo::transport::tcp::attr attr;
  attr.hostname = "127.0.0.1";
  auto device = gloo::transport::tcp::CreateDevice(attr);
  gloo::rendezvous::FileStore files(dir);
  gloo::rendezvous::PrefixStore store(name, files);
  auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
  context->connectFullMesh(store, device);
  return context;
}

// World has connections of its own, since the timed ones may lack an I/O thread.
struct World : Group {
  Context context;
  explicit World(Context c) : context(c) {
    rank = c->rank;
    size = c->size;
  }
  void barrier() override {
    gloo::BarrierOptions options(context);
    gloo::barrier(options);
  }
  double max(double mine) override {
    std::vector<double> all(size);
    gloo::AllgatherOptions options(context);
    options.setInput(&mine, 1);
    options.setOutput(all.data(), all.size());
    gloo::allgather(options);
    return *std::max_element(all.begin(), all.end());
  }
};

template <typename Algorithm>
static Call allReduceClass(Context context, Buffers& b) {
  auto algorithm = std::make_shared<Algorithm>(context, std::vector<float*>{b.dst}, b.dstCount);
  return {[algorithm, &b] {
    memcpy(b.dst, b.src, b.srcCount * sizeof(float));
    algorithm->run();
  }};
}

static Call allReduce(Context context, const std::string& algorithm, Buffers& b) {
  if (algorithm == "ring") return allReduceClass<gloo::AllreduceRing<float>>(context, b);
  if (algorithm == "chunked") return allReduceClass<gloo::AllreduceRingChunked<float>>(context, b);
  if (algorithm == "halving") return allReduceClass<gloo::AllreduceHalvingDoubling<float>>(context, b);
  auto options = std::make_shared<gloo::AllreduceOptions>(context);
  options->setInput(b.src, b.srcCount);
  options->setOutput(b.dst, b.dstCount);
  options->setReduceFunction(static_cast<Reducer>(gloo::sum<float>));
  return {[options] { gloo::allreduce(*options); }};
}

static Call allGather(Context context, const std::string& algorithm, Buffers& b) {
  if (algorithm == "ring") {
    auto ring = std::make_shared<gloo::AllgatherRing<float>>(context, std::vector<const float*>{b.src}, b.dst, b.srcCount);
    return {[ring] { ring->run(); }};
  }
  auto options = std::make_shared<gloo::AllgatherOptions>(context);
  options->setInput(b.src, b.srcCount);
  options->setOutput(b.dst, b.dstCount);
  return {[options] { gloo::allgather(*options); }};
}

// Uses buffers that are bound to the pair, which need no handshake per message.
static Call pingPong(Context context, Buffers& b) {
  const int rank = context->rank, slot = context->nextSlot();
  auto& pair = context->getPair(1 - rank);
  std::shared_ptr out = pair->createSendBuffer(slot, b.src, b.srcCount * sizeof(float));
  std::shared_ptr in = pair->createRecvBuffer(slot, b.dst, b.dstCount * sizeof(float));
  return {[=] {
    if (rank == 1) in->waitRecv();
    out->send();
    out->waitSend();
    if (rank == 0) in->waitRecv();
  }};
}

static void runRank(const Job& job, int rank, int size, const std::string& dir) {
  const std::string &algorithm = job.extra[1], &mode = job.extra[2];
  World world(connect(rank, size, dir, "world"));
  Context timed = connect(rank, size, dir, "timed");
  for (int peer = 0; peer < size && mode != "threaded"; peer++) {
    if (peer != rank) timed->getPair(peer)->setSync(true, mode == "polling");
  }
  measure(job, world, [&](Buffers& b) {
    if (job.op == "all_reduce") return allReduce(timed, algorithm, b);
    if (job.op == "all_gather") return allGather(timed, algorithm, b);
    if (job.op != "pingpong") fail("no such operation: " + job.op);
    return pingPong(timed, b);
  });
  world.barrier();
}

int main(int argc, char** argv) {
  const Job job(argc, argv, 3);
  const int size = std::stoi(job.extra[0]);
  std::string dir = std::filesystem::temp_directory_path() / "gloo-XXXXXX";
  if (!mkdtemp(dir.data())) fail("cannot make " + dir);
  for (int rank = 0; rank < size; rank++) {
    const pid_t child = fork();
    if (child < 0) fail("cannot fork");
    if (child > 0) continue;
    runRank(job, rank, size, dir);
    return 0;
  }
  bool failed = false;
  for (int status; wait(&status) > 0;) failed |= status != 0;
  std::filesystem::remove_all(dir);
  return failed;
}
