"""The torch backend on one image: time against greedy and transformers, and memory."""

from functools import partial

from benchmarks.harness import (
    Table,
    Timed,
    isolated,
    peak_memory,
    ratio,
    require_same_tokens,
    seconds,
    timed,
)
from benchmarks.inputs import IMAGE, family_of, never_stopping, prompt_for, tokens_generated
from benchmarks.peers import Transformers, check_beams
from engine.backends.select import has_gpu, start_backend
from engine.settings import CPU_MODELS

MODEL = CPU_MODELS[1]
TOKENS = 64
WIDTHS = (1, 8, 64)


def _ours(repeats: int) -> list[tuple[Timed, int]]:
    family = family_of(MODEL)
    prompt = prompt_for(family, [IMAGE])
    backend = start_backend("torch", family, "auto", 1)
    tokens_generated(backend, [(prompt, never_stopping(family, (2,), 2))])
    results = []
    for width in WIDTHS:
        search = partial(
            tokens_generated, backend, [(prompt, never_stopping(family, (width,), TOKENS))]
        )
        results.append((timed(search, repeats), peak_memory(search)))
    backend.close()
    return results


def _transformers(repeats: int) -> list[Timed]:
    prompt = prompt_for(family_of(MODEL), [IMAGE])
    peer = Transformers(MODEL, "bfloat16" if has_gpu() else "float32")

    def generate(width: int, tokens: int = TOKENS) -> int:
        return len(peer.beams([prompt], width, tokens, min_new_tokens=tokens)[0])

    generate(1, 2)
    return [timed(partial(generate, width), repeats) for width in WIDTHS[:2]]


def run(repeats: int) -> list[Table]:
    isolated(check_beams, MODEL, "torch")
    ours, theirs = isolated(_ours, repeats), isolated(_transformers, repeats)
    require_same_tokens("one image", [*(run for run, _ in ours), *theirs])
    greedy, greedy_memory = ours[0]
    rows = [
        [
            str(width),
            seconds(run),
            ratio(run, greedy),
            seconds(peer),
            ratio(peer, run),
            f"{memory / 2**30:.2f} GiB ({memory / greedy_memory:.2f} x)",
        ]
        for width, (run, memory), peer in zip(WIDTHS, ours, [*theirs, None], strict=True)
    ]
    header = ["Width", "mmbeam", "Times greedy", "transformers", "Times faster", "Peak host memory"]
    return [Table(f"One image: {MODEL}, {TOKENS} tokens, torch backend", header, rows)]
