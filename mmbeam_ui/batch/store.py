"""The results file: one line for each finished job, which a later run picks up from."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Self

from engine import Refusal
from mmbeam_ui.batch.jobs import Job, canonical

SCHEMA = 1
STAMP = "mmbeam"  # the key of the batch's own notes, which opens every line

Entry = dict[str, Any]

_OPENING = f'{{"{STAMP}": '.encode()
_OURS = (STAMP, "result", "error")


class Store:
    """Holds a lock on the file while it is open. The system lifts it if the process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise Refusal(f"{path} is not a plain file; give --out a file's name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file: BinaryIO = path.open("a+b")
        # The holder of the lock may have put a new file in this one's place meanwhile.
        if not _lock(self._file) or not os.path.samestat(
            os.fstat(self._file.fileno()), path.stat()
        ):
            self._file.close()
            raise Refusal(f"Another batch is writing to {path}; wait for it, or use another --out.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def resume(self, jobs: Sequence[Job], drop_stale: bool) -> list[Job]:
        """Keep the results that answer `jobs`, and return the jobs that are left.

        The file is not touched until all of it is known to be this run's.
        """
        wanted = {job.key: job for job in jobs if not job.problem}
        kept: dict[str, int] = {}  # each result's line
        failed, stale, cause, tidy, end = set(), 0, "", True, 0
        for number, (line, entry) in enumerate(self._lines(), start=1):
            key = entry[STAMP]["key"] if entry else ""
            job = wanted.get(key)
            if entry and "result" not in entry:
                failed.add(key)
            elif entry and not (job and _same_files(entry, job)):
                stale, cause = stale + 1, cause or _why_stale(entry, jobs)
            elif entry and job and key not in kept:
                tidy &= number == len(kept) + 1 and line.endswith(b"\n")
                tidy &= entry == _restated(entry, job)
                kept[key], end = number, end + len(line)
        if stale and not drop_stale:
            raise Refusal(
                f"{self.path} holds results that this run would not give ({cause}); "
                f"use another --out, or --drop-stale to delete {stale:,} of its lines."
            )
        if tidy:
            self._file.truncate(end)
        else:
            self._rewrite({number: wanted[key] for key, number in kept.items()})
        # What failed before goes last, so that a row that stops a run cannot block the rest.
        left = [job for job in jobs if job.problem or job.key not in kept]
        return sorted(left, key=lambda job: job.key in failed)

    def add(self, job: Job, outcome: Entry, seconds: float) -> None:
        notes = {"seconds": round(seconds, 4), "files": job.fingerprints()}
        self._file.write(_line(_restated({STAMP: notes, **outcome}, job)))
        self._file.flush()

    def entries(self) -> Iterator[Entry]:
        return (entry for _, entry in self._lines() if entry)

    def _lines(self) -> Iterator[tuple[bytes, Entry | None]]:
        """A line that is blank, or that a kill cut short, has no entry."""
        self._file.seek(0)
        ours = False
        for number, line in enumerate(self._file, start=1):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                cut = _OPENING.startswith(line[: len(_OPENING)]) or (ours and line[-1:] != b"\n")
                if cut or not line.strip():
                    yield line, None
                    continue
                entry = None
            stamp = entry.get(STAMP) if isinstance(entry, dict) else None
            if not isinstance(stamp, dict) or "schema" not in stamp:
                raise Refusal(
                    f"{self.path} exists, and its line {number} is not from mmbeam batch; "
                    "use another --out."
                )
            if stamp["schema"] != SCHEMA:
                raise Refusal(f"{self.path} is from a later version of mmbeam; upgrade to open it.")
            ours = True
            yield line, entry

    def _rewrite(self, jobs: dict[int, Job]) -> None:
        """Keep only these lines. A kill at any moment leaves the old file or the new one."""
        target = self.path.resolve()
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=".mmbeam-")
        with ExitStack() as undo:
            undo.callback(os.unlink, name)
            new = undo.enter_context(os.fdopen(handle, "a+b"))
            _lock(new)
            for number, (_, entry) in enumerate(self._lines(), start=1):
                if entry and number in jobs:
                    new.write(_line(_restated(entry, jobs[number])))
            new.flush()
            os.fsync(handle)
            shutil.copymode(target, name)
            Path(name).replace(target)
            undo.pop_all()
        self._file.close()
        self._file = new


def carried(entry: Entry) -> Entry:
    """The manifest's part of an entry."""
    return {name: value for name, value in entry.items() if name not in _OURS}


def _restated(entry: Entry, job: Job) -> Entry:
    """An entry's outcome, under the job's row as the manifest has it now."""
    stamp = {"schema": SCHEMA, "row": job.number, "setting": job.setting, "key": job.key}
    fields = job.row.fields
    if STAMP in fields:  # a results file, given as a manifest
        fields = carried(fields)
    return {
        STAMP: stamp | entry[STAMP] | stamp | {"setup": job.setup},
        **{f"manifest_{name}" if name in _OURS else name: item for name, item in fields.items()},
        **{name: entry[name] for name in ("result", "error") if name in entry},
    }


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _same_files(entry: Entry, job: Job) -> bool:
    """A file that has since been removed leaves its result standing."""
    pairs = zip(entry[STAMP]["files"], job.fingerprints(), strict=True)
    return all(now in (then, None) for then, now in pairs)


def _why_stale(entry: Entry, jobs: Sequence[Job]) -> str:
    stamp, result = entry[STAMP], entry["result"]
    rows = [job for job in jobs if job.row.fields.get("media") == entry.get("media")]
    name = f"{entry.get('media') or entry.get('prompt')!s:.80}"
    if any(job.key == stamp["key"] for job in rows):
        return f"{name} has changed"
    if (setting := stamp["setting"]) not in {job.setting for job in jobs}:
        return f"--compare had {setting}" if setting else "they were made without --compare"
    job = next((job for job in rows if job.setting == setting and not job.problem), None)
    if job:
        then = result["options"] | {"widths": result["widths"]} | stamp["setup"]
        now = canonical(job.options) | job.setup
        for option in then | now:
            if then.get(option) != now.get(option):
                was, is_now = (f"{each.get(option, 'unset')!s:.60}" for each in (then, now))
                return f"for {name}, {option} was {was} and is now {is_now}"
    return f"a row for {name} has left the manifest"
