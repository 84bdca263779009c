"""The two ways a request can fail. Each message is one plain sentence for the user."""

import re

# As torch and vLLM put it, each in a paragraph.
_OUT_OF_MEMORY = re.compile(
    "out of memory|can(no|')t allocate memory|No available memory|is less than (desired|requested)"
    "|not enough GPU memory",
    re.IGNORECASE,
)
_BUSY_GPU = re.compile(r"Free memory on device .*\((\S+)/(\S+) GiB\) on startup .*, (\S+) GiB\)")


class Refusal(ValueError):  # noqa: N818
    """The request cannot be served as given. Nothing was harmed; the next one works."""


class EngineError(RuntimeError):
    """A backend could not start, or failed while it ran."""


def short_cause(error: BaseException) -> str:
    """Another library's error as a clause that fits inside one of our sentences."""
    text = str(error).strip()
    if re.match(r"\d+ validation error", text):  # pydantic's first line says nothing
        text = text.splitlines()[1].strip().removeprefix("Value error, ").partition(" [type=")[0]
    if free := _BUSY_GPU.search(text):
        return (
            f"only {free[1]} of the GPU's {free[2]} GiB are free, and its part is {free[3]}; end "
            "the GPU's other programs, or lower --vllm gpu_memory_utilization"
        )
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return "there is not enough memory; free some, or ask for less"
    return text.splitlines()[0].rstrip(".") if text else type(error).__name__
