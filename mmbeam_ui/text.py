"""A result in plain words, for the terminal and the page."""

from engine import Output, Result
from engine.received import AudioInfo, ImageInfo, MediaInfo
from engine.result import ChoiceSet, Ranking

DOUBTFUL_BELOW = 0.7  # of confidence

_WORDS_SHOWN = 20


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
    if ranking.greedy.finish_reason == "blocked":
        return "Greedy reached a point where the options allowed no token."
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
    elif ranking.greedy.score > ranking.beams[0].score and ranking.greedy.finish_reason == "length":
        outcome = "was cut off before it met the options"
    else:
        outcome = f"lost on score, though it is {nats} likelier"
    return f"Greedy {place or 'is not among the beams'} and {outcome}."


def result_text(result: Result) -> str:
    """The answer comes first, on one line."""
    lines = [
        result.consensus.text,
        "",
        what_ran(result),
        *map(what_it_received, result.media),
        *(f"Warning: {warning}" for warning in result.warnings),
        "",
        f"{'':>6} {'score':>8} {'logprob':>9} {'share':>6}  text",
        _row("greedy", result.greedy, ""),
        *(_row(str(beam.rank), beam, _percent(beam.share)) for beam in result.beams),
        "",
        verdict(result),
        *(_choice_lines(result.choices) if result.choices else _consensus_lines(result)),
    ]
    return "\n".join(map(inert, lines))


def inert(line: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in line)


def _row(label: str, output: Output, share: str) -> str:
    cut = {"length": " [cut off]", "blocked": " [blocked]"}.get(output.finish_reason, "")
    cut += f" [{output.flaw}]" if output.flaw else ""
    return f"{label:>6} {output.score:8.3f} {output.logprob:9.2f} {share:>6}  {output.text}{cut}"


def _choice_lines(choices: ChoiceSet) -> list[str]:
    if choices.exact:
        return [f"The ranking is exact. The choices' probabilities sum to {choices.total:.3g}."]
    found, count = len(choices.found), len(choices.found) + choices.not_reached
    reached = f"The search reached {found:,} of {count:,} choices"
    return [f"{reached}, whose probabilities sum to {choices.total:.3g}."]


def _consensus_lines(ranking: Ranking) -> list[str]:
    consensus, margin = ranking.consensus, ranking.margin
    if not any(beam.text for beam in ranking.beams):
        return []
    lead = ""
    if margin is not None:
        lead = (
            f", and the best text {'leads' if margin >= 0 else 'trails'} by {abs(margin):.2f} nats"
        )
    source = f"beam {consensus.rank}" if consensus.rank else "from the segments' beams"
    lines = [
        f"The beams cover {_percent(ranking.coverage)} of the model's probability{lead}.",
        f"The answer is their consensus ({source}).",
    ]
    rated = [(word.confidence or 0, word) for word in consensus.words]
    doubtful = sorted((pair for pair in rated if pair[0] < DOUBTFUL_BELOW), key=lambda p: p[0])
    lines += ["", "Doubtful words, with the chance that each is right:"] if doubtful else []
    for confidence, word in sorted(doubtful[:_WORDS_SHOWN], key=lambda pair: pair[1].start):
        when = "" if word.start_seconds is None else f" at {word.start_seconds:.1f} s"
        others = "".join(f", or {a.text or '(nothing)'}" for a in word.alternatives[:3])
        lines.append(f"{confidence:6.0%}  {word.text}{when}{others}")
    if (hidden := len(doubtful) - _WORDS_SHOWN) > 0:
        lines.append(f"{hidden:,} more words are less doubtful; --json has them all.")
    return lines


def _percent(share: float) -> str:
    return "<0.1%" if share < 0.0005 else f"{share:.1%}"
