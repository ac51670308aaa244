"""One rank of a contestant. It takes orders from all_reduce.py, a line each, and answers each with a line of JSON."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

PERIOD = 8191
RANK = int(os.environ["RANK"])
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())

# A Way makes so many calls on a tensor, and returns their µs.
Way = Callable[[torch.Tensor, int], list[float]]


def ramp(nbytes: int) -> torch.Tensor:
    return (torch.arange(nbytes // 4, device=DEVICE, dtype=torch.int32) % PERIOD + 1).float()


def checked(nbytes: int, calls: int, way: Way) -> list[float]:
    """Returns each call's µs. The calls are in place, so each after the first doubles the tensor, and all count in the check."""
    values = ramp(nbytes)
    want, tensor = (2 * values + PERIOD) * 2.0 ** (calls - 1), values + RANK * PERIOD
    dist.all_reduce(torch.zeros(1, device=DEVICE))  # so that the ranks start together
    torch.cuda.synchronize()
    times = way(tensor, calls)
    if wrong := (tensor != want).sum().item():
        sys.exit(f"{wrong} wrong elements in {nbytes} bytes")
    return times


def through_pytorch(tensor: torch.Tensor, calls: int, wait: bool) -> list[float]:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        dist.all_reduce(tensor)
        if wait:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def through_c(timer: ctypes.CDLL, tensor: torch.Tensor, calls: int) -> list[float]:
    comm = ctypes.c_void_p(dist.group.WORLD._get_backend(DEVICE)._comm_ptr())
    data, stream = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    all_reduce, times = ctypes.CDLL("libnccl.so.2").ncclAllReduce, (ctypes.c_double * calls)()
    if result := timer.time_sums(all_reduce, data, ctypes.c_size_t(tensor.numel()), comm, stream, calls, times):
        sys.exit(f"ncclAllReduce returned {result}")
    return list(times)


def one_by_one(way: Way, tensor: torch.Tensor, calls: int) -> list[float]:
    """Leaves the wait for each call out of its time."""
    times = []
    for _ in range(calls):
        times += way(tensor, 1)
        torch.cuda.synchronize()
    return times


def served_by_goccl() -> bool:
    """Reports whether a call has made the preloaded library load the Go one beside it."""
    preload = Path(os.environ.get("LD_PRELOAD", "")).resolve()
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return preload in mapped and any(path.parent == preload.parent for path in mapped - {preload})


def main() -> None:
    store, library, timer = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # NCCL logs to standard output
    torch.cuda.set_device(DEVICE)
    torch.cuda.set_stream(torch.cuda.Stream())
    dist.init_process_group("nccl", init_method=f"file://{store}", rank=RANK, world_size=2, device_id=DEVICE)
    from_c = partial(through_c, ctypes.CDLL(timer))
    ways: dict[str, Way] = {
        "call": partial(through_pytorch, wait=True),
        "queue": partial(through_pytorch, wait=False),
        "queue-c": from_c,
        "queue-c-alone": partial(one_by_one, from_c),
    }
    checked(8, 1, ways["call"])
    if served_by_goccl() != (library == "goccl"):
        sys.exit(f"the calls did not go to {library}")
    print("[]", file=answers)
    for line in sys.stdin:
        order, nbytes, calls = line.split()
        print(json.dumps(checked(int(nbytes), int(calls), ways[order])), file=answers)


main()
