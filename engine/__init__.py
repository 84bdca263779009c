"""mmbeam's Python API: beam search over audio, images and video."""

from importlib import import_module
from typing import TYPE_CHECKING

from engine.errors import EngineError, Refusal

if TYPE_CHECKING:
    from engine.backends.base import TunedPath
    from engine.decoder import Decoder
    from engine.events import Draft, Loading, Node, Prepared, Step
    from engine.options import Options
    from engine.result import Beam, Output, Result
    from engine.stages import Stage

__all__ = [
    "Beam",
    "Decoder",
    "Draft",
    "EngineError",
    "Loading",
    "Node",
    "Options",
    "Output",
    "Prepared",
    "Refusal",
    "Result",
    "Stage",
    "Step",
    "TunedPath",
]

# Imported on first use, so that `mmbeam --help` and vLLM's processes load only what they need.
_MODULES = {
    "Decoder": "decoder",
    "Options": "options",
    "Stage": "stages",
    "TunedPath": "backends.base",
    **dict.fromkeys(("Draft", "Loading", "Node", "Prepared", "Step"), "events"),
    **dict.fromkeys(("Beam", "Output", "Result"), "result"),
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(f"engine.{_MODULES[name]}"), name)
