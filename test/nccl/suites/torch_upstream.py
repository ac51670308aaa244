"""Runs the distributed_test.py that PyTorch ships, with both ranks on GPU 0.

The arguments PART and PARTS pick every PARTSth test. PyTorch starts two processes for
each test. Here they last until a test fails, and each test makes its own process group.
"""

import ast
import functools
import gc
import importlib.util
import multiprocessing
import os
import sys
import types
import unittest
from pathlib import Path

import checks
import torch
import torch.distributed as dist
from torch_common import join

# Every sample has this test, in which a library that blocks the host hangs.
ALWAYS = ["test_ddp_model_diff_shape_across_ranks"]


def on_gpu_0(value: object) -> object:
    if isinstance(value, list):
        return [on_gpu_0(each) for each in value]
    if isinstance(value, str | torch.device) and str(value).startswith("cuda:"):
        return type(value)("cuda:0")
    return 0 if type(value) is int else value


class OneGPU(ast.NodeTransformer):
    """Makes a module count two GPUs, and use GPU 0 wherever it names one."""

    FUNCTIONS = ("cuda", "to", "set_device", "set_device_index", "Stream", "device", "synchronize")
    KEYWORDS = ("device", "device_id", "device_ids", "output_device")

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        if ast.unparse(call.func) in ("torch.cuda.device_count", "torch.accelerator.device_count"):
            return ast.Constant(2)
        if isinstance(call.func, ast.Attribute) and call.func.attr in self.FUNCTIONS:
            call.args = [arg if isinstance(arg, ast.Starred) else self.mapped(arg) for arg in call.args]
        for keyword in call.keywords:
            if keyword.arg in self.KEYWORDS:
                keyword.value = self.mapped(keyword.value)
        return call

    def mapped(self, value: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("on_gpu_0", ast.Load()), [value], [])


def load(name: str) -> types.ModuleType:
    spec = importlib.util.find_spec(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.on_gpu_0 = on_gpu_0
    tree = ast.fix_missing_locations(OneGPU().visit(ast.parse(Path(spec.origin).read_text())))
    exec(compile(tree, spec.origin, "exec"), vars(module))
    return module


os.environ |= {"BACKEND": "nccl", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "TORCH_DISABLE_ADDR2LINE": "1"}
if not importlib.util.find_spec("expecttest"):
    # PyTorch does not depend on this package, and these tests use only its base class.
    sys.modules["expecttest"] = types.ModuleType("expecttest")
    sys.modules["expecttest"].TestCase = unittest.TestCase
common = load("torch.testing._internal.common_distributed")
upstream = load("torch.testing._internal.distributed.distributed_test")
SKIPS = {skip.exit_code: skip.message for skip in common.TEST_SKIPS.values()}


class Tests(upstream.TestDistBackend, upstream.DistributedTest._DistTestBase):
    pass


def run_test(name: str) -> None:
    folder = checks.FOLDER / name
    for needed in ("barrier", "test_dir"):
        (folder / needed).mkdir(parents=True, exist_ok=True)
    upstream.Barrier.barrier_id = 0
    env = dict(os.environ)
    os.environ["TEMP_DIR"] = str(folder)
    torch.cuda.set_device(0)
    ours, theirs = multiprocessing.Pipe()
    try:
        Tests._run(checks.RANK, name, str(folder / "store"), theirs)
    except SystemExit as end:
        if end.code in SKIPS:
            raise unittest.SkipTest(SKIPS[end.code]) from None
        if end.code:
            raise AssertionError(ours.recv()[-600:]) from None
    finally:
        os.environ.clear()
        os.environ |= env
        dist.set_debug_level_from_env()  # some tests leave it raised


def run_and_tidy(name: str) -> None:
    try:
        run_test(name)
    except unittest.SkipTest:
        checks.meet(name + ".skipped")
        if dist.is_initialized():
            dist.destroy_process_group()
        raise
    gc.collect()


part, parts = map(int, sys.argv[1:])
# The others are for other backends or more ranks.
names = [name for name in dir(Tests) if name.startswith("test_") and not getattr(getattr(Tests, name), "__unittest_skip__", False)]
names = [name for name in names if name not in ALWAYS][part::parts] + (ALWAYS if part == 0 else [])
checks.say("step", f"{len(names)} tests")
join(eager=False)  # a set-up that cannot work must not count as tests that fail alike
dist.destroy_process_group()
for name in names:
    checks.run_one(name, functools.partial(run_and_tidy, name))
checks.say("done")
