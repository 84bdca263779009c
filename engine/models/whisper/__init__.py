"""Whisper: speech to text, in windows of 30 seconds."""

from engine.models.whisper.family import Whisper

__all__ = ["Whisper"]
