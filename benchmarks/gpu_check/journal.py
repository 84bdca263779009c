"""The results so far, one line of JSON each, written as they come."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

ROOT = Path(__file__).parents[2]
END = "(end)"  # names the entry that closes a step, which is then not run again

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Entry:
    setup: str
    step: str
    name: str
    status: Status
    note: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass(frozen=True)
class Journal:
    """Results from other code or another card stay in the file, but do not count."""

    path: Path
    setup: str

    def add(self, step: str, name: str, status: Status, note: str = "", **data: Any) -> None:
        self._append(Entry(self.setup, step, name, status, note, data))

    def entries(self) -> list[Entry]:
        """The latest for each name."""
        ours = (entry for entry in self._all() if entry.setup == self.setup)
        return list({(entry.step, entry.name): entry for entry in ours}.values())

    def results(self, step: str) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries() if entry.step == step}

    def forget_failures(self, step: str) -> None:
        """And that their step has ended, so that they run again."""
        failed = {name for name, entry in self.results(step).items() if entry.status == "failed"}
        if not failed:
            return
        dropped = {(self.setup, step, name) for name in (*failed, END)}
        kept = [e for e in self._all() if (e.setup, e.step, e.name) not in dropped]
        draft = self.path.with_suffix(".tmp")
        draft.write_text("".join(map(_line, kept)))
        draft.replace(self.path)

    def _append(self, entry: Entry) -> None:
        text = self._text()
        with self.path.open("a") as file:
            file.write("\n" * (text[-1:] not in "\n") + _line(entry))

    def _all(self) -> list[Entry]:
        entries = []
        for line in self._text().splitlines():
            try:
                entries.append(Entry(**json.loads(line)))
            except json.JSONDecodeError:  # its writer was killed, so that result is not in yet
                continue
        return entries

    def _text(self) -> str:
        return self.path.read_text() if self.path.exists() else ""


def _line(entry: Entry) -> str:
    return json.dumps(asdict(entry)) + "\n"


def fingerprint(*facts: object) -> str:
    """Of the sources and `facts`. A GPU host may have the files without their git history."""
    digest = hashlib.sha256(repr(facts).encode())
    for folder in ("engine", "mmbeam_ui", "benchmarks", "tests"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            digest.update(bytes(path.relative_to(ROOT)) + path.read_bytes())
    return digest.hexdigest()[:12]
