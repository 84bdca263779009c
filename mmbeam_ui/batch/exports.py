"""A finished batch as a table for the terminal, a spreadsheet and a plot."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from engine import Refusal
from mmbeam_ui.batch.scoring import OUTPUTS, Outcome
from mmbeam_ui.batch.store import STAMP, Entry, carried
from mmbeam_ui.spreadsheet import write_csv
from mmbeam_ui.text import inert

PLOT_SUFFIXES = (".png", ".svg")

_TITLES = dict(zip(OUTPUTS, ("greedy", "top beam", "consensus", "best of n"), strict=True))


def signature(results: Path) -> str:
    """Written into each export, so that a later run knows the file as its own to replace."""
    return f"mmbeam batch ({quote(results.name, errors='replace')})"


def check_replaceable(path: Path, results: Path, flag: str) -> None:
    if path.resolve() == results.resolve():
        raise Refusal(f"{flag} and --out are the same file; give each its own.")
    if not path.parent.is_dir() and path.parent != results.parent:
        raise Refusal(f"The folder {path.parent} does not exist; give {flag} another file.")
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if path.is_file():
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            if content.find(signature(results).encode()) >= 0:
                return
    raise Refusal(f"{path} exists and was not made from {results.name}; give {flag} another file.")


def tables(summaries: Sequence[dict[str, Any]]) -> str:
    """Cost, then word and character error, as Markdown."""
    costs = [
        [
            *(f"{each[name]:,}" for name in ("rows", "failed")),
            f"{each['seconds']:.1f}",
            f"{each['beam_rows']:,}",
            "-" if each["wordings"] is None else f"{each['wordings']:.1f}",
        ]
        for each in summaries
    ]
    parts = [(["Cost", "rows", "failed", "seconds", "beam rows", "wordings"], costs)]
    for name in ("word_error", "character_error") if summaries[0]["words"] else ():
        rates = [[f"{each[name][output]:.1%}" for output in OUTPUTS] for each in summaries]
        parts.append(([name.replace("_", " ").capitalize(), *_TITLES.values()], rates))
    labels = [inert(each["setting"]) or "all" for each in summaries]
    return "\n\n".join(_table(header, labels, rows) for header, rows in parts)


def _table(header: list[str], labels: list[str], rows: list[list[str]]) -> str:
    lines = [header, *([label, *row] for label, row in zip(labels, rows, strict=True))]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def spreadsheet_row(entry: Entry, outcome: Outcome) -> dict[str, Any]:
    cells: dict[str, Any] = {"row": outcome.row, "setting": outcome.setting}
    if result := entry.get("result"):
        top = result["beams"][0]
        cells |= {name: result[name]["text"] for name in ("consensus", "greedy")}
        cells |= {"top_beam": top["text"], "top_share": top["share"], "margin": result["margin"]}
        cells |= {"risk": result["consensus"]["risk"], "warnings": " ".join(result["warnings"])}
    if score := outcome.score:
        cells["reference_words"] = score.words
        cells |= {f"{name}_errors": n for name, n in zip(OUTPUTS, score.word_errors, strict=True)}
    cells |= {"error": entry.get("error"), "seconds": entry[STAMP]["seconds"]}
    return {"manifest": carried(entry), "ours": cells}


def write_spreadsheet(path: Path, rows: Sequence[dict[str, Any]], results: Path) -> None:
    """In the manifest's order: its columns, then the batch's."""
    rows = sorted(rows, key=lambda row: row["ours"]["row"])
    fullest = max((row["ours"] for row in rows), key=len)
    theirs = list(dict.fromkeys(name for row in rows for name in row["manifest"]))
    header = [f"manifest_{name}" if name in fullest else name for name in theirs]
    made_by = signature(results)
    lines = ([*map(r["manifest"].get, theirs), *map(r["ours"].get, fullest), made_by] for r in rows)
    # Without the byte-order mark, Excel does not read UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        write_csv(file, [*header, *fullest, "made_by"], lines)


def write_plot(path: Path, summaries: Sequence[dict[str, Any]], results: Path) -> None:
    """Word error against time, with a marker for each setting and way to pick an answer."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    summaries = sorted(summaries, key=lambda each: each["seconds"])
    seconds = [each["seconds"] for each in summaries]
    for (output, title), marker in zip(_TITLES.items(), "xsoD", strict=True):
        errors = [100 * each["word_error"][output] for each in summaries]
        axes.plot(seconds, errors, marker=marker, linewidth=0.7, label=title)
    top = axes.secondary_xaxis("top")
    names = [each["setting"] for each in summaries]
    top.set_xticks(seconds, names, rotation=60, ha="left", rotation_mode="anchor", parse_math=False)
    axes.vlines(seconds, 0, 1, transform=axes.get_xaxis_transform(), color="0.9", zorder=0)
    axes.set(xlabel=f"Seconds for {summaries[0]['rows']:,} rows", ylabel="Word error (%)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=150, metadata={"Title": signature(results)})
