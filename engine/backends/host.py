"""What keeps this machine's GPU from being used: its driver, its age, or a missing compiler."""

import os
import re
import shutil
import subprocess
import sysconfig
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from engine.errors import short_cause

_DEVICES, _DRIVER = Path("/dev"), Path("/proc/driver/nvidia/version")
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version


def cuda_works() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `gpu_problem` says it in one sentence
        return torch.cuda.is_available()


def gpu_problem() -> str | None:
    """Why torch cannot use an NVIDIA GPU that is here and not hidden, as a clause."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1"):
        return None
    if cuda_works():
        return _too_old()
    if (driver := _driver()) is None:
        return None
    cuda = torch.version.cuda
    named = f"NVIDIA driver {driver}" if driver else "an NVIDIA driver of unknown version"
    if cuda is None:
        return f"it has {named}, but torch {torch.__version__} was built without CUDA"
    oldest = _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if driver and int(driver.partition(".")[0]) < oldest:
        return f"it has {named}, and torch's CUDA {cuda} needs driver {oldest} or later"
    return f"with {named}, CUDA {cuda} does not start ({_cuda_error()})"


def compiler_problem() -> str | None:
    """Triton builds its launchers in C, when it first runs on a GPU."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"there is no C compiler ({' or '.join(compilers)})"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").is_file():
        return "Python's C headers (python3-dev) are not installed"
    return None


def has_nvcc() -> bool:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return bool(shutil.which("nvcc") or shutil.which(f"{toolkit}/bin/nvcc"))


def _driver() -> str | None:
    """Its version: empty if that is unknown, and None if this machine has no GPU."""
    with suppress(OSError, subprocess.SubprocessError):  # WSL has only this
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
        if version := _version(answer.stdout):
            return version
    # A container without a GPU still sees its host's driver, but no device.
    if not any(_DEVICES.glob("nvidia[0-9]*")):
        return None
    return _version(_DRIVER.read_text()) if _DRIVER.is_file() else ""


def _version(text: str) -> str:
    match = re.search(r"\b\d{3,}(\.\d+)+", text)
    return match[0] if match else ""


def _cuda_error() -> str:
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return short_cause(error).partition(". ")[0]
    return "it finds no device"


def _too_old() -> str | None:
    built = [int(m[1]) for arch in torch.cuda.get_arch_list() if (m := re.match(r"sm_(\d+)", arch))]
    if not built:
        return None
    card = torch.cuda.get_device_properties(0)
    if 10 * card.major + card.minor >= min(built):
        return None
    return (
        f"its {card.name} has compute capability {card.major}.{card.minor}, and whatever the "
        f"driver, torch's CUDA {torch.version.cuda} needs {min(built) / 10} or later"
    )
