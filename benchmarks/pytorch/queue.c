// Times calls of ncclAllReduce from C. Through ctypes, each would cost a few µs more.
#include <stddef.h>
#include <time.h>

typedef int all_reduce_fn(const void *send, void *recv, size_t count, int type, int op, void *comm, void *stream);

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// time_sums queues sums of float32 in place, and returns the first result that is an error.
int time_sums(all_reduce_fn *all_reduce, void *data, size_t count, void *comm, void *stream, int calls, double *times) {
  enum { float32 = 7, sum = 0 };
  for (int i = 0; i < calls; i++) {
    double start = microseconds();
    int result = all_reduce(data, data, count, float32, sum, comm, stream);
    times[i] = microseconds() - start;
    if (result) return result;
  }
  return 0;
}
