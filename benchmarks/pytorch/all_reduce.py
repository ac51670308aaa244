"""Times PyTorch's all_reduce over sockets on goccl and on NCCL, and the host's cost of queueing a call."""

import argparse
import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

HERE = Path(__file__).resolve().parent
KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB]
MOST_CALLS = 64  # each doubles the values, which float32 must still hold
ANSWER_LIMIT = 120  # seconds


def tuning(threads: int, sockets: int, channels: int) -> dict[str, str]:
    names = "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"
    return dict(zip(names, map(str, (threads, sockets, channels, channels)), strict=True))


# The first five are those of compare/gpu.go. With the last, NCCL can move more in one turn on a shared GPU.
TUNINGS = {
    "1x1x4": tuning(1, 1, 4),
    "defaults": {},
    "1x2x4": tuning(1, 2, 4),
    "1x1x8": tuning(1, 1, 8),
    "2x1x4": tuning(2, 1, 4),
    "1x1x8+16M": tuning(1, 1, 8) | {"NCCL_BUFFSIZE": str(16 * MIB)},
}


class Contestant:
    """Two ranks, which are idle but for their turns."""

    def __init__(self, name: str, env: dict[str, str], folder: str) -> None:
        self.name = name
        command = [sys.executable, str(HERE / "rank.py"), f"{folder}/{name}", "goccl" if name == "goccl" else "NCCL", f"{folder}/queue.so"]
        env = os.environ | env | {"NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        self.ranks = []
        for rank in "01":
            # NCCL takes ranks with different host ids for two hosts, and so uses sockets.
            own = {"RANK": rank} | ({} if name == "goccl" else {"NCCL_HOSTID": rank})
            self.ranks.append(subprocess.Popen(command, env=env | own, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def answers(self) -> list[list[float]]:
        waiting, answers = [rank.stdout for rank in self.ranks], []
        while waiting:
            ready = select.select(waiting, [], [], ANSWER_LIMIT)[0]
            if not ready or not (line := ready[0].readline()):
                sys.exit(f"a rank of {self.name} has {'failed' if ready else 'hung'}")
            waiting.remove(ready[0])
            answers.append(json.loads(line))
        return answers

    def ask(self, order: str, nbytes: int, calls: int) -> list[list[float]]:
        for rank in self.ranks:
            print(order, nbytes, calls, file=rank.stdin, flush=True)
        return self.answers()

    def turn(self, nbytes: int, calls: int) -> float:
        """Returns the slower rank's mean, in µs."""
        return max(map(mean, self.ask("call", nbytes, calls)))


@contextlib.contextmanager
def contestants(library: Path, tunings: list[str]) -> Iterator[list[Contestant]]:
    envs = {"goccl": {"LD_PRELOAD": str(library), "GOCCL_TRANSPORT": "tcpx"}}
    envs |= {name: TUNINGS[name] | {"NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0", "NCCL_RUNTIME_CONNECT": "0"} for name in tunings}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "queue.c", "-o", f"{folder}/queue.so"], check=True)
        everyone = [Contestant(name, env, folder) for name, env in envs.items()]
        try:
            for each in everyone:
                each.answers()
            yield everyone
        finally:
            ranks = [rank for each in everyone for rank in each.ranks]
            for rank in ranks:
                rank.kill()
            for rank in ranks:
                rank.wait()


def queueing(goccl: Contestant, nccl: Contestant, rounds: int) -> None:
    print("\nµs on the host to queue a call of 1 KiB: the median, and the mean in brackets\n")
    print("| Through | goccl | NCCL |\n|---|---|---|")
    rows = {"queue-c": "ncclAllReduce", "queue-c-alone": "ncclAllReduce, each after a wait", "queue": "dist.all_reduce"}
    for order, title in rows.items():
        times: dict[Contestant, list[float]] = {goccl: [], nccl: []}
        for _ in range(rounds):
            for each, own in times.items():
                own += [t for rank in each.ask(order, KIB, 32) for t in rank[1:]]  # the first finds the caches cold
        print(f"| {title} |", *(f"{median(own):.1f} ({mean(own):.1f}) |" for own in times.values()))


def race(everyone: list[Contestant], nbytes: int, rounds: int, turn_us: float, finalists: int) -> None:
    goccl, *peers = everyone
    # The trial warms each contestant and sizes its turns. It does not count.
    trial = {each: max(map(min, each.ask("call", nbytes, 2))) for each in everyone}
    racing = [goccl, *sorted(peers, key=trial.__getitem__)[:finalists]]
    times: dict[Contestant, list[float]] = {each: [] for each in racing}
    for number in range(rounds):
        for each in racing[:: -1 if number % 2 else 1]:
            times[each].append(each.turn(nbytes, max(1, min(MOST_CALLS, int(turn_us / trial[each])))))
    best = min(racing[1:], key=lambda each: median(times[each]))
    cells = [f"{median(times[each]):.0f} ({min(times[each]):.0f}-{max(times[each]):.0f})" for each in (goccl, best)]
    print(f"| {nbytes} | {cells[0]} | {cells[1]} | {best.name} | {median(times[best]) / median(times[goccl]):.2f} |")


def size(text: str) -> int:
    if int(text) < 4 or int(text) % 4:
        raise argparse.ArgumentTypeError(f"{text} is not a positive multiple of 4")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 short rounds, with NCCL's two best settings in each size's trial")
    parser.add_argument("--sizes", type=size, nargs="+", default=SIZES, metavar="BYTES")
    parser.add_argument("--tunings", nargs="+", choices=TUNINGS, default=list(TUNINGS), help="socket threads x sockets x channels")
    parser.add_argument("--library", type=Path, default=HERE.parents[1] / "bin/libnccl.so.2")
    args = parser.parse_args()
    if not args.library.exists():
        sys.exit(f"{args.library} is missing: run make libnccl")
    sys.stdout.reconfigure(line_buffering=True)
    rounds, turn_us, finalists = (3, 30e3, 2) if args.quick else (9, 200e3, len(TUNINGS))

    with contestants(args.library.resolve(), args.tunings) as everyone:
        queueing(everyone[0], everyone[1], rounds)
        print("\nµs for a float32 all_reduce and the wait for it: the median of the rounds, and their range\n")
        print("| Bytes | goccl | NCCL at its best | Its settings | Speed-up |\n|---|---|---|---|---|")
        for nbytes in args.sizes:
            race(everyone, nbytes, rounds, turn_us, finalists)


if __name__ == "__main__":
    main()
