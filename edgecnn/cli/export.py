"""`edgecnn export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def export(
    source: Annotated[
        Path | None,
        Argument(
            metavar="[RUN]",
            help="A run, or your own .keras, .h5 or float .tflite. Default: the newest run.",
        ),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Write a full-int8 file.")] = False,
    float16: Annotated[bool, Option("--float16", help="Write a file with 16-bit weights.")] = False,
    onnx: Annotated[
        bool, Option("--onnx", help="Also write float and int8 ONNX, for a Jetson's GPU.")
    ] = False,
    mcu: Annotated[
        bool, Option("--mcu", help="Also write a C array, checked in TFLite Micro.")
    ] = False,
    max_drop: options.MaxDrop = None,
    method: options.Method = None,
    prune: options.Prune = None,
    sparsity: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Zero this share of weights, for a smaller download."),
    ] = None,
    clusters: Annotated[
        int | None, Option(metavar="N", help="Share N weight values, for a smaller download.")
    ] = None,
    effort: Annotated[
        float | None, Option(metavar="FACTOR", help="Fine-tune this many times as long.")
    ] = None,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="The photos: for your own model, or if they moved."),
    ] = None,
    target_precision: options.TargetPrecision = None,
    target_recall: options.TargetRecall = None,
    accept_unfamiliar: Annotated[
        bool,
        Option("--accept-unfamiliar", help="Answer for photos that are unlike the training ones."),
    ] = False,
    unrelated: options.Unrelated = None,
    group_by: options.GroupBy = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    size: options.Size = None,
    out: options.Out = None,
    force: options.Force = False,
    recipe: options.Recipe = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Write .tflite files, repairing and verifying their accuracy."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_export

        result = edgecnn.export(
            source,
            # A flag that is absent leaves the choice to the recipe.
            int8=int8 or None,
            float16=float16 or None,
            onnx=onnx or None,
            mcu=mcu or None,
            max_drop=max_drop,
            method=method,
            prune=prune,
            sparsity=sparsity,
            clusters=clusters,
            effort=effort,
            target_precision=target_precision,
            target_recall=target_recall,
            accept_unfamiliar=accept_unfamiliar or None,
            data=data,
            unrelated=unrelated,
            labels=labels,
            pixel_range=pixel_range,
            size=size,
            group_by=group_by,
            out=out,
            force=force,
            recipe=recipe,
        )
        screen.show(result, show_export)
