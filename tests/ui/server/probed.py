"""`mmbeam serve`, which also prints its engine's usage for each line on stdin."""

import json
import sys
import threading

from mmbeam_ui import cli, server
from tests.checks import backend_of


def serve(decoder, settings, serve=server.serve):
    def report():
        for _ in open(0, "rb", buffering=0):  # noqa: SIM115  (a buffer's lock would hold up exit)
            print("usage", json.dumps(backend_of(decoder).usage()), flush=True)

    threading.Thread(target=report, daemon=True).start()
    serve(decoder, settings)


if __name__ == "__main__":
    server.serve = serve
    sys.exit(cli.main(["serve"]))
