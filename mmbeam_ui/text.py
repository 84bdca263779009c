"""A result in plain words, for the terminal and the page."""

from engine import Output, Result
from engine.received import AudioInfo, ImageInfo, MediaInfo
from engine.result import Ranking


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


def verdict(ranking: Ranking) -> str:
    """How greedy fared against the beams, in one sentence."""
    if ranking.greedy_rank == 1:
        return "Greedy is also the best beam."
    left_at = ranking.greedy_left_at
    left = "" if left_at is None else f"left the beam at step {left_at:,}"
    if ranking.greedy_wins:
        return f"Greedy {left}, yet beats every beam." if left else "Greedy beats every beam."
    place = f"is beam {ranking.greedy_rank}" if ranking.greedy_rank else left
    gap = ranking.beams[0].logprob - ranking.greedy.logprob
    nats = f"{abs(gap):.1f} nats" if abs(gap) >= 0.1 else f"{abs(gap):.2g} nats"
    if ranking.greedy.text == ranking.beams[0].text:
        outcome = "has the best beam's text in other tokens"
    elif gap >= 0:
        outcome = f"lost by {nats}"
    else:
        outcome = f"lost on score, though it is {nats} likelier"
    return f"Greedy {place or 'is not among the beams'} and {outcome}."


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
