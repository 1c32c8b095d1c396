"""The zipapp's commands, for a board that has no edgecnn install."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, smoothing_seconds
from edgecnn.runtime.errors import EdgeCnnError

if TYPE_CHECKING:
    from edgecnn.runtime.predictor import Predictor


def main() -> None:
    """Parse the zipapp's command line, and run the command on the release beside it."""
    if sys.argv[1:] == ["job"]:
        from edgecnn.runtime.agent.jobs import run_job

        run_job()  # never returns
    parser = argparse.ArgumentParser(
        description="Run the model that was deployed beside this file."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("selftest", help="check its answers against the stored ones")
    commands.add_parser("predict", help="run it on photos").add_argument("images", nargs="+")
    camera = commands.add_parser(
        "camera", help="print a JSON line for each photo, or change of answer"
    )
    camera.add_argument("--source", default=os.environ.get("EDGECNN_SOURCE", "auto"))
    camera.add_argument(
        "--smooth",
        metavar="SECONDS",
        default=os.environ.get("EDGECNN_SMOOTH", DEFAULT_SMOOTH),
        help="let the frames of this long vote on the answer; 0 turns that off",
    )
    arguments = parser.parse_args()
    try:
        # Resolved once, so that a deploy meanwhile cannot mix two releases.
        _run(arguments, Path(sys.argv[0]).resolve().parent)
    except EdgeCnnError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: argparse.Namespace, folder: Path) -> None:
    from edgecnn.runtime.agent.selftest import MODEL_FILE, read_release, self_test
    from edgecnn.runtime.opening import open_model

    if arguments.command == "selftest":
        print(json.dumps(self_test(folder)))
        return
    predictor = open_model(folder / MODEL_FILE, threads=read_release(folder)["threads"])
    if arguments.command == "predict":
        for image in arguments.images:
            print(json.dumps({"path": image, **asdict(predictor.predict(image))}))
    else:
        _print_events(predictor, arguments.source, smoothing_seconds(arguments.smooth))


def _print_events(predictor: Predictor, source: str, smooth: float) -> None:
    from edgecnn.runtime.agent.service import announce_ready
    from edgecnn.runtime.camera.inference import run_on_frames
    from edgecnn.runtime.camera.sources import open_source

    def note(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the camera is released
    with closing(open_source(source, note)) as frames:
        for frame_result, _ in run_on_frames(predictor, frames, note, smooth):
            if frame_result["frame"] == 0:
                announce_ready()
            if "event" in frame_result:
                print(json.dumps(frame_result), flush=True)
