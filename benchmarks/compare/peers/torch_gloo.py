"""Times PyTorch's Gloo backend on CUDA tensors, between two processes.

The arguments, the method and the output are those of method.h. PyTorch reduces
in place only, and is not charged for the copy that would keep its input.
"""

import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist

PERIOD = 8191


def greatest(mine):
    value = torch.tensor([mine], dtype=torch.float64)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return value.item()


def time_round(tensor, iters):
    torch.cuda.synchronize()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(iters):
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
    return greatest((time.perf_counter() - start) / iters)


def calibrate(tensor, round_seconds):
    iters = 1
    while (each := time_round(tensor, iters)) * iters < round_seconds / 4:
        iters *= 4
    return max(1, int(round_seconds / each))


def measure(rank, nbytes, rounds, round_seconds):
    ramp = (torch.arange(nbytes // 4, device="cuda") % PERIOD + 1).float()
    tensor = ramp + rank * PERIOD
    time_round(tensor, 1)
    iters = calibrate(tensor, round_seconds)
    times = [time_round(tensor, iters) * 1e6 for _ in range(rounds)]

    tensor.copy_(ramp + rank * PERIOD)
    time_round(tensor, 1)
    wrong = greatest((tensor != 2 * ramp + PERIOD).sum().item())
    if rank == 0:
        print("result", nbytes, int(wrong), *times, flush=True)


def main():
    op, sizes, rounds, round_seconds = sys.argv[1:]
    if op != "all_reduce":
        sys.exit(f"no such operation: {op}")
    store = os.path.join(tempfile.mkdtemp(), "store")
    rank = 0 if os.fork() else 1
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for nbytes in sizes.split(","):
        measure(rank, int(nbytes), int(rounds), float(round_seconds))
    dist.destroy_process_group()
    if rank == 0:
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


main()
