"""The server's own folder of uploads: the only files that a caller can name."""

import base64
import mimetypes
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gradio_client.utils import is_http_url_like

from engine import Refusal

_PREFIX = "mmbeam-uploads-"
_SWEEP_SECONDS = 60
_SPARE_DISK_BYTES = 10**9
NO_ROOM = "The server has no room for this upload; try again later."


def has_room(folder: str | Path, size: int) -> bool:
    return shutil.disk_usage(folder).free >= size + _SPARE_DISK_BYTES


class Uploads:
    """Gradio stores each as HASH/NAME, where the salted hash cannot be guessed."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self.sweep_seconds = min(_SWEEP_SECONDS, lifetime / 4)
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()

    def find(self, name: str) -> str:
        """The path of an upload, whose lifetime then starts again."""
        if is_http_url_like(name):
            raise Refusal("URLs are not fetched; upload the file.")
        path = Path(os.path.normpath(name))
        if path.parent.parent == self.folder:
            with suppress(OSError, ValueError):
                os.utime(path)
                return str(path)
        raise Refusal(f"{path.name!r:.60} was not uploaded here, or has expired; upload it again.")

    def save(self, data_uri: str) -> str:
        header, _, encoded = data_uri.removeprefix("data:").partition(";base64,")
        try:
            content = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError:
            content = b""
        if not content:
            raise Refusal("A data URI must hold base64, as in data:image/png;base64,iVBOR...")
        if not has_room(self.folder, len(content)):
            raise Refusal(NO_ROOM)
        name = "file" + (mimetypes.guess_extension(header.partition(";")[0]) or "")
        path = Path(tempfile.mkdtemp(dir=self.folder)) / name
        path.write_bytes(content)
        return str(path)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def delete_expired(self) -> None:
        """Also what a broken-off upload has left, and the folders of servers that were killed."""
        with suppress(OSError):
            os.utime(self.folder)  # tells other servers that this one lives
        for other in self.folder.parent.glob(f"{_PREFIX}*"):
            if _age(other) > max(self._lifetime, 60 * _SWEEP_SECONDS):
                shutil.rmtree(other, ignore_errors=True)
        for parent, folders, files in os.walk(self.folder):
            for name in (*folders, *files):
                if _age(path := Path(parent, name)) > self._lifetime:
                    with suppress(OSError):  # a folder goes once it is empty
                        path.rmdir() if name in folders else path.unlink()


def _age(path: Path) -> float:
    try:
        return time.time() - path.lstat().st_mtime
    except OSError:
        return 0
