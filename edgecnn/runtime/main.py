"""The zipapp's commands, for a board that has no edgecnn install."""

from __future__ import annotations

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, smoothing_seconds
from edgecnn.runtime.errors import EdgeCnnError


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
    if arguments.command == "camera":
        _run_camera(folder, arguments.source, smoothing_seconds(arguments.smooth))
        return
    predictor = open_model(folder / MODEL_FILE, threads=read_release(folder)["threads"])
    for image in arguments.images:
        print(json.dumps({"path": image, **asdict(predictor.predict(image))}))


def _run_camera(folder: Path, source: str, smooth: float) -> None:
    """Run the release on the camera. Only the service has actions, so a trial sets nothing off."""
    from edgecnn.runtime.agent.deployed_camera import run_release
    from edgecnn.runtime.agent.service import read_options
    from edgecnn.runtime.camera.options import CameraOptions

    is_service = bool(os.environ.get("EDGECNN_SERVICE"))
    stored = (read_options() or {}) if is_service else {}
    options = CameraOptions.from_json({**stored, "source": source, "smooth": smooth})
    run_release(folder, options, is_service=is_service)
