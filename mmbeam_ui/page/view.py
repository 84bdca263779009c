"""What the page needs to show a saved search, beyond what the file holds."""

from typing import Any

from engine.result import Ranking
from mmbeam_ui.page.changes import changes
from mmbeam_ui.page.exports import client_call
from mmbeam_ui.page.saved import Finished, Saved
from mmbeam_ui.subtitles import is_transcript
from mmbeam_ui.text import verdict, what_it_received


def view(saved: Saved) -> dict[str, Any]:
    parts = [
        {"segment": part.segment, "start": part.start, "end": part.end, **_reading(part.ranking)}
        for part in saved.parts()
    ]
    finished = saved if isinstance(saved, Finished) else None
    return {
        "saved": saved.model_dump(mode="json", by_alias=True),
        "parts": parts,
        "whole": _reading(finished) if finished and len(parts) > 1 else None,
        "files": saved.files,
        "received": [what_it_received(media) for media in finished.media] if finished else [],
        "subtitles": bool(finished and finished.consensus.words and is_transcript(finished)),
        "call": client_call(saved),
    }


def _reading(ranking: Ranking) -> dict[str, Any]:
    return {
        "text": ranking.consensus.text,
        "verdict": verdict(ranking),
        "changes": changes(ranking.greedy, [*ranking.beams]),
    }
