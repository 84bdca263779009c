"""Each row's answer as a file of subtitles or text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from engine import Refusal, Result
from mmbeam_ui.batch.jobs import Job
from mmbeam_ui.batch.store import STAMP, Store
from mmbeam_ui.subtitles import WRITERS, is_transcript


def write_transcripts(folders: Mapping[str, Path], store: Store, jobs: Sequence[Job]) -> None:
    """`folders` are by format. A file with other content may be the user's own, so it stays."""
    names, kept = _names(jobs), []
    for entry in store.entries():
        if "result" not in entry:
            continue
        result = Result.model_validate(entry["result"])
        for suffix, folder in folders.items():
            if suffix == "txt" or is_transcript(result):
                path = folder / f"{names[entry[STAMP]['key']]}.{suffix}"
                content = WRITERS[suffix](result).encode()
                if not path.exists():
                    path.write_bytes(content)
                elif path.read_bytes() != content:
                    kept.append(path)
    if kept:
        others = f", like {len(kept) - 1:,} more," if len(kept) > 1 else ""
        raise Refusal(
            f"{kept[0]}{others} holds other text and was left as it is; "
            "delete it or choose another folder, and run the same command again."
        )


def _names(jobs: Sequence[Job]) -> dict[str, str]:
    """The media's own name, which is how players find subtitles. A row's number settles a clash."""

    def name(job: Job) -> str:
        stem = job.files[0].stem if job.files else f"row-{job.number}"
        return stem + re.sub(r"[^\w.,=-]", "_", f".{job.setting}" if job.setting else "")

    counts = Counter(name(job).casefold() for job in jobs)
    return {
        job.key: name(job) + (f".row-{job.number}" if counts[name(job).casefold()] > 1 else "")
        for job in jobs
    }
