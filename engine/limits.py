"""What the operator allows in one request."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine.errors import Refusal


class Limits(BaseModel):
    """A model's own limits apply too, where they are lower."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    audio: int = Field(default=16, ge=0, description="recordings in one request")
    image: int = Field(default=64, ge=0, description="images in one request")
    video: int = Field(default=10, ge=0, description="videos in one request")
    tokens: int = Field(default=16384, ge=16, description="of a prompt and its answer together")
    megabytes: float = Field(default=2000, gt=0, description="of one file")
    minutes: float = Field(default=180, gt=0, description="of one recording or video")
    megapixels: float = Field(default=120, gt=0, description="of one image or frame")

    @property
    def files(self) -> int:
        """Of all kinds together, which can be checked before any is opened."""
        return self.audio + self.image + self.video

    @classmethod
    def parse(cls, limits: "str | Mapping[str, Any] | Limits | None") -> "Limits":
        """Read `image=4,video=1`, or the same as a dictionary."""
        if isinstance(limits, str):
            pairs = (entry.partition("=") for entry in limits.split(",") if entry.strip())
            limits = {name.strip(): value.strip() for name, _, value in pairs}
        try:
            return cls.model_validate(limits or {})
        except ValidationError as error:
            problem = error.errors()[0]
        raise Refusal(
            f"The limit {'.'.join(map(str, problem['loc'])):.40} cannot be {problem['input']!r:.40}"
            f"; give numbers for any of {', '.join(cls.model_fields)}, as in image=4,video=1."
        )
