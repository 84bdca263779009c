"""The two ways a request can fail. Each message is one plain sentence for the user."""


class Refusal(ValueError):  # noqa: N818
    """The request cannot be served as given. Nothing was harmed; the next one works."""


class EngineError(RuntimeError):
    """A backend could not start, or failed while it ran."""


def first_line(error: BaseException) -> str:
    """Shorten another library's message so that it fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
