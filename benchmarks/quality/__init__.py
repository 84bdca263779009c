"""Speech answers beside faster-whisper's: `python -m benchmarks.quality`."""
