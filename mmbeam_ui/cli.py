"""`mmbeam serve`, `decode` and `batch`. Heavy imports wait until the arguments are good."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from engine import EngineError, Refusal
from mmbeam_ui.flags import add_option_flags, given_options, refuse_swallowed_files
from mmbeam_ui.settings import EngineSettings, ServerSettings
from mmbeam_ui.starting import showing_stages

if TYPE_CHECKING:
    from engine import Decoder

REFUSED, FAILED, INTERRUPTED = 2, 1, 130
_EXPORTS = {"srt": "SubRip subtitles", "vtt": "WebVTT subtitles", "txt": "plain text"}


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # we show a download ourselves
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a result outlives a terminal that cannot show it
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        arguments.command(arguments)
    except (Refusal, EngineError) as error:
        print(f"mmbeam: {' '.join(str(error).split())}", file=sys.stderr)
        return REFUSED if isinstance(error, Refusal) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}; see {self.prog} --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mmbeam", description="Beam search over audio, images and video.")
    commands = parser.add_subparsers(required=True, metavar="{serve,decode,batch}")

    serve = commands.add_parser("serve", help="run the page and the Gradio API", allow_abbrev=False)
    serve.set_defaults(command=_serve)
    ServerSettings.add_flags(serve, takes_files=False)

    decode = commands.add_parser("decode", help="print the beams for files", allow_abbrev=False)
    decode.set_defaults(command=_decode)
    decode.add_argument(
        "files", nargs="*", metavar="FILE", help="a recording, or images and videos"
    )
    decode.add_argument("--json", action="store_true", help="Print the whole result as JSON.")

    batch = commands.add_parser("batch", help="decode and score many files", allow_abbrev=False)
    batch.set_defaults(command=_batch)
    _add_batch_arguments(batch)

    for name, what in _EXPORTS.items():
        about = f"Also write the answer as {what}"
        decode.add_argument(f"--{name}", type=Path, metavar="OUT", help=f"{about}.")
        batch.add_argument(f"--{name}", type=Path, metavar="DIR", help=f"{about}, a file a row.")
    for command in (decode, batch):
        add_option_flags(command)
        EngineSettings.add_flags(command, takes_files=True)
    return parser


def _add_batch_arguments(batch: argparse.ArgumentParser) -> None:
    file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    batch.add_argument(
        "manifest", type=Path, metavar="MANIFEST", help="JSON lines, CSV or a folder of media"
    )
    batch.add_argument(
        "--out", required=True, help="The results, as JSON lines. Run again to resume.", **file
    )
    batch.add_argument(
        "--compare",
        action="extend",
        nargs="+",
        default=[],
        metavar="SETTING",
        help="Run every row under each schedule, with any options: 1 4,8 '16 distinct margin=5'",
    )
    batch.add_argument("--csv", help="Also write the texts and errors as a spreadsheet.", **file)
    batch.add_argument(
        "--plot", help="Error against time. Default with --compare: a .png beside --out.", **file
    )
    batch.add_argument(
        "--concurrency", type=int, default=32, metavar="N", help="Rows at once. Default: 32."
    )
    batch.add_argument(
        "--drop-stale",
        action="store_true",
        help="Delete from --out the results of rows, files or options that have since changed.",
    )
    batch.add_argument("--json", action="store_true", help="Print the summary as JSON.")


def _serve(arguments: argparse.Namespace) -> None:
    settings = ServerSettings.read(arguments)
    from mmbeam_ui.server import serve

    with _decoder(settings) as decoder:
        serve(decoder, settings)


def _decode(arguments: argparse.Namespace) -> None:
    import asyncio

    from mmbeam_ui.files import check_writable, write_text
    from mmbeam_ui.subtitles import WRITERS
    from mmbeam_ui.text import result_text

    options, exports = given_options(arguments), _exports(arguments)
    check_writable(exports)
    if not arguments.files:
        refuse_swallowed_files(options)
    with _stdout_to_stderr(), _decoder(EngineSettings.read(arguments)) as decoder:
        result = asyncio.run(decoder.decode(arguments.files, **options))
    print(json.dumps(result.to_dict()) if arguments.json else result_text(result))
    for name, path in reversed(exports.items()):  # the text first, as every result has one
        write_text(path, WRITERS[name](result))


def _exports(arguments: argparse.Namespace) -> dict[str, Path]:
    return {name: path for name in _EXPORTS if (path := getattr(arguments, name))}


def _batch(arguments: argparse.Namespace) -> None:
    from mmbeam_ui.batch.command import Batch
    from mmbeam_ui.batch.exports import tables

    own = ("manifest", "out", "compare", "csv", "plot", "concurrency", "drop_stale")
    settings = EngineSettings.read(arguments)
    batch = Batch(
        options=given_options(arguments),
        setup={name: getattr(settings, name) for name in ("model", "backend", "dtype")},
        transcripts=_exports(arguments),
        **{name: getattr(arguments, name) for name in own},
    )
    with _stdout_to_stderr(), _decoder(settings) as decoder:
        summaries = batch.run(decoder)
    print(json.dumps(summaries) if arguments.json else tables(summaries))
    if not summaries[0]["rows"]:
        where = " under at least one setting" if len(summaries) > 1 else ""
        raise EngineError(f"Every row failed{where}; {batch.out} has each reason.")


@contextmanager
def _decoder(settings: EngineSettings) -> Iterator["Decoder"]:
    """Closed on SIGTERM as on Ctrl-C."""
    from engine import Decoder

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            Decoder(
                settings.model,
                settings.backend,
                settings.dtype,
                settings.limit,
                settings.trust_remote_code,
                settings.vllm,
            ) as decoder,
            showing_stages(decoder.stages),
        ):
            yield decoder
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps stdout for the result. An engine's processes and C++ code would write there too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
