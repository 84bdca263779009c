"""On the path of an engine's process, makes vLLM's CPU build run what a GPU runs."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any


def keep_async_scheduling(platform: Any) -> Any:
    update = platform.check_and_update_config

    def check_and_update_config(config: Any) -> None:
        update(config)
        config.scheduler_config.async_scheduling = True

    return staticmethod(check_and_update_config)


def after_import(module: Any) -> None:
    if module.__name__ == "vllm.platforms.cpu":
        module.CpuPlatform.check_and_update_config = keep_async_scheduling(module.CpuPlatform)
    elif os.environ.get("TRITON_INTERPRET") == "1":
        module.HAS_TRITON = True


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if name not in ("vllm.platforms.cpu", "vllm.triton_utils.importing"):
            return None
        spec: Any = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_patch(module: Any) -> None:
            run(module)
            after_import(module)

        spec.loader.exec_module = run_and_patch
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Finder)
