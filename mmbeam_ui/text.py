"""A result in plain words, for the terminal and the page."""

from engine import Output, Result
from engine.received import AudioInfo, ImageInfo, MediaInfo


def what_ran(result: Result) -> str:
    seconds = result.timing.total - result.timing.load
    return (
        f"{result.model} on the {result.backend} backend "
        f"({result.device}, {result.dtype}), {seconds:.2f} s"
    )


def what_it_received(media: MediaInfo) -> str:
    if isinstance(media, AudioInfo):
        parts = [f"{media.seconds:.1f} s"]
        parts += [f"language {media.language}"] if media.language else []
        parts += [f"{len(media.segments)} segments"] if len(media.segments) > 1 else []
    elif isinstance(media, ImageInfo):
        tiles = "1 tile" if media.tiles == 1 else f"{media.tiles} tiles"
        parts = [
            f"{media.width}x{media.height}",
            f"seen as {tiles} of {'x'.join(map(str, media.tile_size))} px",
        ]
    else:
        times = ", ".join(f"{time:.1f}" for time in media.frame_times)
        parts = [f"{media.width}x{media.height}", f"{media.seconds:.1f} s", f"frames at {times} s"]
    return f"{media.name}: {', '.join(parts)}"


def verdict(result: Result) -> str:
    if result.greedy_wins:
        return "Greedy beats every beam."
    if result.greedy_rank is None:
        return "Greedy is not among the beams."
    if result.greedy_rank == 1:
        return "Greedy is also the best beam."
    return f"Greedy is beam {result.greedy_rank}."


def result_text(result: Result) -> str:
    lines = [
        what_ran(result),
        *map(what_it_received, result.media),
        *(f"Warning: {warning}" for warning in result.warnings),
        "",
        f"{'':>6} {'score':>8} {'logprob':>9}  text",
        _row("greedy", result.greedy),
        *(_row(str(beam.rank), beam) for beam in result.beams),
        "",
        verdict(result),
    ]
    return "\n".join(map(_inert, lines))


def _row(label: str, output: Output) -> str:
    cut = " [cut off]" if output.finish_reason == "length" else ""
    return f"{label:>6} {output.score:8.3f} {output.logprob:9.2f}  {output.text}{cut}"


def _inert(line: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in line)
