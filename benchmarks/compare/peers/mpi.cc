// Times Open MPI or MPICH, whichever it is built with.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include "method.h"

struct World : Group {
  World() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }
  double max(double mine) override {
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return mine;
  }
};

static Call prepare(const std::string& op, int rank, Buffers& b) {
  const int count = b.srcCount;
  if (op == "all_reduce") return {[&b, count] { MPI_Allreduce(b.src, b.dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }};
  if (op == "all_gather") return {[&b, count] { MPI_Allgather(b.src, count, MPI_FLOAT, b.dst, count, MPI_FLOAT, MPI_COMM_WORLD); }};
  if (op != "pingpong") fail("no such operation: " + op);
  return {[&b, count, rank] {
    if (rank == 0) MPI_Send(b.src, count, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(b.dst, count, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(b.src, count, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
  }};
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const Job job(argc, argv, 0);
  World world;
  measure(job, world, [&](Buffers& b) { return prepare(job.op, world.rank, b); });
  MPI_Finalize();
}
