"""Installed as `sitecustomize`: patches the GPU modules of every process for the fake GPU as they are imported."""

import os
import sys
from importlib.machinery import PathFinder


def patch_cuda(module):
    from tests.support.fake_gpu.host_cupy import install_fake_cupy

    install_fake_cupy(module, setattr)


def patch_time_budget(module):
    """Apply FAKE_GPU_BUDGET_SECONDS. The fake is slower than the CPU path, so `auto` needs a larger time budget."""
    if seconds := os.environ.get("FAKE_GPU_BUDGET_SECONDS"):
        module.INITIAL_SECONDS = module.MAX_SECONDS = float(seconds)


PATCHES = {"sanitizer.decode.gpu.cuda": patch_cuda, "sanitizer.decode.gpu.time_budget": patch_time_budget}


class ImportHook:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in PATCHES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module

        def execute_and_patch(module):
            execute_module(module)
            PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, ImportHook)
