"""One batch from start to end. All that can be refused is, before any model loads."""

import asyncio
import difflib
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from engine import Options, Refusal
from mmbeam_ui.batch import exports
from mmbeam_ui.batch.jobs import Job, Setting, overlay, plan
from mmbeam_ui.batch.manifest import OPTIONS, Manifest, read_manifest
from mmbeam_ui.batch.runner import run_jobs
from mmbeam_ui.batch.scoring import Outcome, summarise
from mmbeam_ui.batch.store import Entry, Store
from mmbeam_ui.batch.transcripts import write_transcripts
from mmbeam_ui.text import inert

if TYPE_CHECKING:
    from engine import Decoder


@dataclass(frozen=True)
class Batch:
    manifest: Path
    out: Path
    options: dict[str, Any]
    setup: dict[str, Any]  # the decoder's models, backend and dtype
    compare: Sequence[str] = ()
    csv: Path | None = None
    plot: Path | None = None
    transcripts: Mapping[str, Path] = field(default_factory=dict)  # a folder for each format
    concurrency: int = 32
    drop_stale: bool = False

    def run(self, decoder: "Decoder") -> list[dict[str, Any]]:
        """Decode what `out` lacks, write the exports, and return each setting's summary."""
        settings = list({s.name: s for s in map(Setting.parse, self.compare or [""])}.values())
        for setting in settings:
            Options.parse(overlay(self.options, setting.options))
        plot = self.plot or (self.out.with_suffix(".png") if len(settings) > 1 else None)
        try:
            self._check_outputs(plot)
            manifest = read_manifest(self.manifest, [*filter(None, (self.out, self.csv, plot))])
            _note_misspelt_options(manifest)
            jobs = list(plan(manifest, self.options, settings, self.setup))
            if self.setup.get("model"):
                decoder.describe()  # a mistyped model is refused once, and not for every row
            with Store(self.out) as store:
                self._decode(decoder, store, store.resume(jobs, self.drop_stale), len(jobs))
                summaries = self._export(store, settings, plot)
                if self.transcripts:
                    write_transcripts(self.transcripts, store, jobs)
                return summaries
        except KeyboardInterrupt:
            _note("Stopped; run the same command to resume.")
            raise
        except OSError as error:
            name = error.filename or self.out
            raise Refusal(f"The batch cannot use {name}: {error.strerror or error}.") from error

    def _check_outputs(self, plot: Path | None) -> None:
        if self.concurrency < 1:
            raise Refusal("--concurrency must be at least 1.")
        if self.out.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            raise Refusal("--out is JSON lines; for a spreadsheet, add --csv FILE.")
        if self.out.resolve() == self.manifest.resolve():
            raise Refusal("--out is the manifest itself; give it another file.")
        if plot and plot.suffix.lower() not in exports.PLOT_SUFFIXES:
            raise Refusal(f"--plot must end in {' or '.join(exports.PLOT_SUFFIXES)}.")
        for flag, path in (("--csv", self.csv), ("--plot", plot)):
            if path:
                exports.check_replaceable(path, self.out, flag)
        texts = self.transcripts.get("txt")
        if texts and texts.resolve().is_relative_to(self.manifest.resolve()):
            raise Refusal("--txt needs a folder outside the media's, where a .txt is a reference.")
        for folder in self.transcripts.values():
            folder.mkdir(parents=True, exist_ok=True)

    def _decode(self, decoder: "Decoder", store: Store, left: list[Job], total: int) -> None:
        passes: dict[str, list[Job]] = {}
        for job in left:
            passes.setdefault(job.setting, []).append(job)
        if done := total - len(left):
            _note(f"{self.out} already holds {done:,} of {total:,} results.")
        every = 0.1 if sys.stderr.isatty() else 10
        with tqdm(total=total, initial=done, unit="row", smoothing=0, mininterval=every) as bar:

            def record(job: Job, outcome: Entry, seconds: float) -> None:
                store.add(job, outcome, seconds)
                if "error" in outcome:
                    _note(f"Row {job.number} failed: {outcome['error']}")
                bar.update()

            for setting, jobs in passes.items():
                bar.set_description(inert(setting) or None, refresh=False)
                asyncio.run(run_jobs(decoder, jobs, self.concurrency, record))
                decoder.close()  # or the next setting would be timed on this one's caches

    def _export(
        self, store: Store, settings: list[Setting], plot: Path | None
    ) -> list[dict[str, Any]]:
        outcomes, sheet = [], []
        models: dict[str, set[str]] = defaultdict(set)
        for entry in store.entries():
            outcomes.append(outcome := Outcome.of(entry))
            if result := entry.get("result"):
                models[outcome.setting].add(result["model"])
            if self.csv:
                sheet.append(exports.spreadsheet_row(entry, outcome))
        for mixed in sorted({", ".join(sorted(each)) for each in models.values() if len(each) > 1}):
            _note(f"A summary mixes the results of several models: {mixed}.")
        summaries = summarise(outcomes, (setting.name for setting in settings))
        if self.csv:
            exports.write_spreadsheet(self.csv, sheet, self.out)
        if plot and summaries[0]["words"]:
            exports.write_plot(plot, summaries, self.out)
            _note(f"The plot is in {plot}.")
        elif plot:
            _note("There is no plot, as no decoded row has a reference.")
        return summaries


def _note_misspelt_options(manifest: Manifest) -> None:
    for name in sorted({name for row in manifest.rows for name in row.fields} - OPTIONS):
        if close := difflib.get_close_matches(name.lower(), OPTIONS, n=1, cutoff=0.85):
            _note(f"{name} is no option, so it is only carried along; did you mean {close[0]}?")


def _note(text: str) -> None:
    tqdm.write(inert(text), file=sys.stderr)
