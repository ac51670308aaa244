// The lives of communicators.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "client.h"

SCENARIO(id_from_outside, 3) {
  ncclUniqueId ids[] = {new_id(), new_id()};
  for (int use = 0; use < 2 && rank < 2; use++) {  // XLA uses an id again
    ncclComm_t comm;
    if (rank == use) usleep(50000);
    OK(ncclCommInitRankScalable(&comm, 2, rank, 2, ids, NULL));
    check_comm(comm, rank, 2);
    OK(ncclCommDestroy(comm));
  }
  barrier();
}

SCENARIO(split, 3) {
  ncclComm_t comm = join(), pair, reversed;
  // A Split does not wait for the calls that are queued.
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s));
  OK(ncclGroupStart());
  OK(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, 0, &pair, NULL));
  OK(ncclCommSplit(comm, 0, -rank, &reversed, NULL));
  OK(ncclGroupEnd());
  EXPECT(s, x, 10, size);

  // The children outlive an aborted parent.
  barrier();
  if (rank == 0) OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s));
  OK(ncclCommAbort(comm));
  CHECK((pair == NULL) == (rank == 1));
  if (pair) check_comm(pair, rank / 2, 2);
  check_comm(reversed, size - 1 - rank, size);
  OK(ncclCommDestroy(pair));
  OK(ncclCommDestroy(reversed));
}

SCENARIO(shrink_and_grow, 3) {
  ncclComm_t comm = join(), shrunk = NULL, grown;
  if (rank > 0) {
    OK(ncclCommShrink(comm, (int[]){0}, 1, &shrunk, NULL, NCCL_SHRINK_DEFAULT));
    check_comm(shrunk, rank - 1, 2);
  }
  check_comm(comm, rank, size);
  OK(ncclCommDestroy(comm));

  ncclUniqueId id;
  if (rank == 2) OK(ncclCommGetUniqueId(shrunk, &id));
  id = share(rank == 2 ? &id : NULL);
  OK(ncclCommGrow(shrunk, 3, rank == 1 ? NULL : &id, shrunk ? -1 : 2, &grown, NULL));
  check_comm(grown, (rank + 2) % 3, 3);
  OK(ncclCommDestroy(shrunk));
  OK(ncclCommDestroy(grown));
}

SCENARIO(shrink_past_a_wedged_rank, 3) {
  ncclComm_t comm = join(), shrunk;
  if (rank != 1) {
    cudaStream_t s = new_stream();
    float *x = FLOATS(s, 10, 1);
    ncclResult_t queued = ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s);
    CHECK(queued == ncclSuccess || queued == ncclRemoteError);  // the other may have aborted already
    OK(ncclCommShrink(comm, (int[]){1}, 1, &shrunk, NULL, NCCL_SHRINK_ABORT));
    OK(state_of(comm));  // PyTorch insists
    check_comm(shrunk, rank / 2, 2);
    FAILS(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s), ncclInvalidUsage, "NCCL_SHRINK_ABORT");
    OK(ncclCommDestroy(shrunk));
  }
  barrier();
  OK(ncclCommDestroy(comm));
}

SCENARIO(revoked, 2) {
  ncclComm_t comm = join(), child;
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  if (rank == 0) OK(ncclRecv(x, 10, ncclFloat, 1, comm, s));
  barrier();
  OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
  synchronize();
  OK(state_of(comm));
  OK(ncclCommSplit(comm, 0, rank, &child, NULL));
  check_comm(child, rank, size);
  OK(ncclCommDestroy(child));
  OK(ncclCommDestroy(comm));
}

SCENARIO(killed_rank, 3) {
  ncclComm_t comm = join(), shrunk;
  check_comm(comm, rank, size);
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  if (rank > 0) OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s));
  barrier();
  if (rank == 0) raise(SIGKILL);
  double began = now();
  synchronize();
  FAILS(state_of(comm), ncclRemoteError, "rank 0");
  CHECK(now() - began < 2);
  FAILS(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s), ncclRemoteError, "peer lost");
  OK(ncclCommShrink(comm, (int[]){0}, 1, &shrunk, NULL, NCCL_SHRINK_ABORT));
  OK(ncclCommAbort(comm));
  check_comm(shrunk, rank - 1, 2);
  OK(ncclCommDestroy(shrunk));
}

SCENARIO(exit_without_destroy, 2) {
  ncclComm_t comm = join();
  check_comm(comm, rank, size);
  barrier();
  if (rank == 1) return;
  for (int i = 0; i < 30; i++, usleep(10000)) OK(state_of(comm));  // no call has needed the other
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s);
  synchronize();
  FAILS(state_of(comm), ncclRemoteError, "rank 1");
}

// DDP does this when one rank finds that the models differ.
SCENARIO(receiver_destroys_first, 2) {
  for (int root = 0; root < 2; root++) {
    ncclComm_t comm = join();
    check_comm(comm, rank, size);
    cudaStream_t s = new_stream();
    float *x = FLOATS(s, 10, 1);
    if (rank == 0) OK(ncclBcast(x, 10, ncclFloat, root, comm, s));
    barrier();
    if (rank == 0) {
      synchronize();
      OK(ncclCommFinalize(comm));
      CHECK(state_of(comm) == (root == 0 ? ncclSuccess : ncclRemoteError));
    }
    OK(ncclCommDestroy(comm));
  }
}

SCENARIO(mismatch, 2) {
  ncclComm_t comm = join();
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  ncclResult_t queued = ncclAllReduce(x, x, 4 + rank, ncclFloat, ncclSum, comm, s);
  CHECK(queued == ncclSuccess || queued == ncclInvalidUsage);
  synchronize();
  FAILS(state_of(comm), ncclInvalidUsage, "AllReduce(4 float32, sum)");
  CHECK(SAID("AllReduce(5 float32, sum)"));
  barrier();
  OK(ncclCommDestroy(comm));

  comm = join();
  queued = rank ? ncclRecv(x, 4, ncclFloat, 0, comm, s) : ncclSend(x, 5, ncclFloat, 1, comm, s);
  CHECK(queued == ncclSuccess || (rank && queued == ncclInvalidUsage));  // the message may have come already
  synchronize();
  if (rank) FAILS(state_of(comm), ncclInvalidUsage, "truncated");
  OK(ncclCommDestroy(comm));
}

SCENARIO(nonblocking, 2) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm, child;
  ncclUniqueId id = new_id(), unused = new_id();
  int count;
  if (rank == 1) barrier();
  CHECK(ncclCommInitRankConfig(&comm, size, id, rank, &config) == ncclInProgress);
  if (rank == 0) {
    CHECK(state_of(comm) == ncclInProgress);
    FAILS(ncclCommCount(comm, &count), ncclInvalidArgument, "still being made");
    barrier();
  }
  OK(settled(comm));
  CHECK(ncclCommSplit(comm, 0, rank, &child, NULL) == ncclInProgress);
  OK(settled(comm));
  check_comm(child, rank, size);

  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, child, s));
  CHECK(ncclCommFinalize(child) == ncclInProgress);
  CHECK(state_of(child) == ncclInProgress);
  EXPECT(s, x, 10, size);
  OK(settled(child));
  OK(ncclCommDestroy(child));
  OK(ncclCommDestroy(comm));

  // Each waits for a third rank that never comes.
  OK(ncclGroupStart());
  OK(ncclCommInitRankConfig(&comm, 3, unused, rank + 1, &config));
  CHECK(ncclGroupEnd() == ncclInProgress);
  CHECK(state_of(comm) == ncclInProgress);
  OK(ncclCommAbort(comm));
  barrier();
}

static atomic_bool stream_started;

static void *synchronize_later(void *unused) {
  usleep(100000);
  stream_started = true;
  synchronize();
  return unused;
}

SCENARIO(destroy_waits_and_abort_does_not, 2) {
  ncclComm_t comm = join();
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1);
  OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s));
  pthread_t thread;
  pthread_create(&thread, NULL, synchronize_later, NULL);
  OK(ncclCommDestroy(comm));
  CHECK(stream_started);
  pthread_join(thread, NULL);
  EXPECT(s, x, 10, size);

  comm = join();
  if (rank == 0) {
    OK(ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s));
    OK(ncclCommAbort(comm));
    synchronize();
  }
  barrier();
  if (rank == 1) {
    ncclAllReduce(x, x, 10, ncclFloat, ncclSum, comm, s);
    synchronize();
    CHECK(state_of(comm) == ncclRemoteError);
    OK(ncclCommAbort(comm));
  }
}

SCENARIO(bad_input, 1) {
  ncclComm_t comm = join(), made;
  ncclUniqueId id = {{0}};
  ncclConfig_t config = {0};
  cudaStream_t s = new_stream();
  float *x = FLOATS(s, 10, 1), *y = FLOATS(s, 10, -1), host[10];
  FAILS(ncclCommInitRank(&made, 1, id, 0), ncclInvalidArgument, "unique id");
  id = new_id();
  FAILS(ncclCommInitRank(&made, 2, id, 2), ncclInvalidArgument, "rank 2");
  FAILS(ncclCommInitRank(&made, 0, id, 0), ncclInvalidArgument, "0 ranks");
  FAILS(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument, "NULL");
  FAILS(ncclCommInitRankConfig(&made, 1, id, 0, &config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
  FAILS(ncclCommShrink(comm, (int[]){0}, 1, &made, NULL, 0), ncclInvalidArgument, "excluded");
  FAILS(ncclCommShrink(comm, (int[]){4}, 1, &made, NULL, 0), ncclInvalidArgument, "rank 4");
  FAILS(ncclCommGrow(comm, 1, NULL, -1, &made, NULL), ncclInvalidArgument, "cannot grow");
  FAILS(ncclAllReduce(host, y, 10, ncclFloat, ncclSum, comm, s), ncclInvalidArgument, "sendbuff");
  FAILS(ncclAllReduce(x, NULL, 10, ncclFloat, ncclSum, comm, s), ncclInvalidArgument, "recvbuff");
  FAILS(ncclAllReduce(x, y, 11, ncclFloat, ncclSum, comm, s), ncclInvalidArgument, "past the end");
  FAILS(ncclAllReduce(x, y, -1, ncclFloat, ncclSum, comm, s), ncclInvalidArgument, "count");
  FAILS(ncclAllReduce(x, y, 10, ncclNumTypes, ncclSum, comm, s), ncclInvalidArgument, "data type");
  FAILS(ncclAllReduce(x, y, 10, ncclFloat, -1, comm, s), ncclInvalidArgument, "operator");
  FAILS(ncclAllReduce(x, y, 10, ncclFloat, ncclSum, NULL, s), ncclInvalidArgument, "not a communicator");
  FAILS(ncclBroadcast(x, x + 1, 5, ncclFloat, 0, comm, s), ncclInvalidArgument, "overlap");
  FAILS(ncclSend(x, 10, ncclFloat, 1, comm, s), ncclInvalidArgument, "rank 1");
  FAILS(ncclMemFree(host), ncclInvalidArgument, "ncclMemAlloc");
  FAILS(ncclGroupEnd(), ncclInvalidUsage, "no group");

  ncclWindow_t window;
  FAILS(ncclCommWindowRegister(comm, x, 40, &window, 0), ncclInvalidUsage, "not NVIDIA's");
  // A group with a refused call queues none.
  OK(ncclGroupStart());
  OK(ncclAllReduce(x, y, 10, ncclFloat, ncclSum, comm, s));
  FAILS(ncclSignal(0, 0, 0, 0, comm, s), ncclInvalidUsage, "ncclSignal is not implemented");
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
  OK(ncclGroupStart());
  OK(ncclAllReduce(x, y, 10, ncclFloat, ncclSum, comm, s));
  FAILS(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "ncclGroupSimulateEnd");
  EXPECT(s, y, 10, -1);

  void *handle;
  OK(ncclCommRegister(comm, x, 40, &handle));
  OK(ncclAllReduce(x, y, 10, ncclFloat, ncclSum, comm, s));
  EXPECT(s, y, 10, 1);
  OK(ncclCommDeregister(comm, handle));
  OK(ncclCommDestroy(comm));
  FAILS(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed");
}
