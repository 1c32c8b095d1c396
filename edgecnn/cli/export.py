from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal
from edgecnn.runtime.errors import InputError


def export(
    source: Annotated[
        Path | None,
        Argument(
            metavar="[RUN]",
            help="A run, or your own model.keras or float .tflite. Default: the newest run.",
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
        float | None, Option(metavar="FRACTION", help="Zero weights, for a smaller download.")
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
    from edgecnn.locking import holding_locks

    # An imported model's run stays locked from its import until its export ends.
    with terminal(as_json=as_json, verbose=verbose) as screen, holding_locks():
        from edgecnn.cli.summaries import show_export
        from edgecnn.recipes import load_recipe
        from edgecnn.workflows import export as workflow
        from edgecnn.workflows.import_model import import_model, is_tflite

        given = load_recipe(
            recipe,
            data=data,
            size=size,
            group_by=group_by,
            out=out,
            export={
                "int8": int8 or onnx or mcu or None,
                "onnx": onnx or None,
                "mcu": mcu or None,
                "float16": float16 or None,
                "max_drop": max_drop,
                "method": method,
                "prune": prune,
                "sparsity": sparsity,
                "clusters": clusters,
                "effort": effort,
                "target_precision": target_precision,
            },
        )
        # Without --int8, the options that only make sense with it ask for it too.
        asked = given.export
        implied = any((asked.prune, asked.sparsity, asked.clusters, asked.method != "auto"))
        settings = asked.over({"int8": asked.onnx or asked.mcu or (implied and not asked.float16)})

        if source and (source.is_file() or source.suffix in (".keras", ".tflite")):
            if source.suffix == ".pt":
                raise InputError(
                    f"{source} is a PyTorch checkpoint. Export the run that made it, or make one "
                    "with `edgecnn train DATA --model NAME --weights FILE`."
                )
            workflow.check_export(settings, source.name, from_tflite=is_tflite(source))
            pixels = options.parse_pixel_range(pixel_range)
            source = import_model(
                source,
                given.data,
                given.train,
                labels=labels,
                pixel_range=pixels,
                out=given.out,
                force=force,
            )
        elif labels or pixel_range or size or out or group_by:
            raise InputError(
                "--labels, --pixel-range, --size, --group-by and --out are for a model.keras file, "
                "or a float .tflite."
            )
        screen.show(workflow.export(source, settings, data=data, unrelated=unrelated), show_export)
