"""What differs by model family: prompts, media packing, masks and limits."""

from engine.models.base import Family
from engine.models.chat import Chat
from engine.models.checkpoint import Checkpoint, loading
from engine.models.whisper import Whisper


def open_family(checkpoint: Checkpoint) -> Family:
    """Reads the processor and the tokenizer, but no weights."""
    checkpoint.snapshot.fetch_processor()
    with loading(checkpoint.model_id):
        return Whisper(checkpoint) if checkpoint.is_whisper else Chat(checkpoint)
