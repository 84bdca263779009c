"""How much a path repeats itself. A repeated token costs the model almost nothing."""

from typing import NamedTuple

_MEMORY = 256  # tokens
_PHRASE = 3  # a token is a repeat if it completes a run this long that the path already holds
_SHORTEST_LOOP = 12  # repeated tokens


class History(NamedTuple):
    recent: str = ""  # a character for each token, so that `in` finds a repeat
    fresh: int = 0  # tokens that were no repeats

    def after(self, token: int) -> "History":
        recent = self.recent[-_MEMORY:] + chr(token)
        return History(recent, self.fresh + (recent[-_PHRASE:] not in recent[:-1]))

    @property
    def is_looping(self) -> bool:
        """Whether it ends in a copy of what came just before, or in many of a short phrase."""
        recent = self.recent
        tail, end = recent[-_SHORTEST_LOOP:], len(recent) - 1
        while (start := recent.rfind(tail, 0, end)) >= 0:
            period = len(recent) - len(tail) - start
            if recent[:-period].endswith(recent[-period:]):
                return True
            end = start + len(tail) - 1
        return False
