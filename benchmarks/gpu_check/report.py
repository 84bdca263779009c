"""The journal as a page to read."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from benchmarks.gpu_check.journal import END, Entry, Journal
from benchmarks.harness import Table, Timed
from benchmarks.works import table

_FAILURE_LINES = 30


def summary(journal: Journal, steps: Sequence[str]) -> Table:
    rows = []
    for step in steps:
        results = journal.results(step)
        state = "unfinished" if results else "not run"
        if end := results.pop(END, None):
            state = "finished" if end.status == "passed" else "broke off"
        counts = Counter(entry.status for entry in results.values())
        rows.append([step, state, *(str(counts[s]) for s in ("passed", "failed", "skipped"))])
    return Table("Steps", ["Step", "State", "Passed", "Failed", "Skipped"], rows)


def report(journal: Journal, steps: Sequence[str], gpu: bool) -> str:
    title = "# GPU check" if gpu else "# GPU check: a rehearsal on the CPU, with toy shapes"
    parts: list[object] = [f"{title}\n", summary(journal, steps)]
    for step in ("host", "server", "step"):
        if results := [entry for entry in journal.results(step).values() if entry.name != END]:
            rows = [[entry.name, entry.status, _last_line(entry)] for entry in results]
            parts.append(Table(step.capitalize(), ["Check", "Status", "Result"], rows))

    times: dict[str, dict[tuple[str, str], Timed]] = defaultdict(dict)
    for entry in journal.results("benchmark").values():
        if data := entry.data:
            run = Timed(data["seconds"], data["tokens"])
            times[data["shape"]][data["work"], data["contender"]] = run
    parts += [table(shape, gpu, runs) for shape, runs in times.items()]

    for entry in journal.entries():
        if entry.status == "failed":
            lines = entry.note.splitlines()[-_FAILURE_LINES:]
            quoted = "".join(f"    {line}\n" for line in lines)
            parts.append(f"### Failed: {entry.step}, {entry.name}\n\n{quoted}")
    return "\n".join(map(str, parts))


def headline(entry: Entry) -> str:
    return f"{entry.status:8}{entry.step}: {entry.name}  {_last_line(entry):.200}".rstrip()


def _last_line(entry: Entry) -> str:
    """A traceback's is the error itself."""
    return entry.note.strip().rpartition("\n")[2].replace("|", r"\|")
