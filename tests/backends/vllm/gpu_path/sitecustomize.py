"""On the path of an engine's process, makes vLLM's CPU build run what a GPU runs."""

import os
import sys
from importlib.machinery import PathFinder


def keep_async_scheduling(platform):
    update = platform.check_and_update_config

    def check_and_update_config(config):
        update(config)
        config.scheduler_config.async_scheduling = True

    return staticmethod(check_and_update_config)


def after_import(module):
    if module.__name__ == "vllm.platforms.cpu":
        module.CpuPlatform.check_and_update_config = keep_async_scheduling(module.CpuPlatform)
    elif os.environ.get("TRITON_INTERPRET") == "1":
        module.HAS_TRITON = True


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in ("vllm.platforms.cpu", "vllm.triton_utils.importing"):
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), after_import(module))
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Finder)
