"""`edgecnn pretrain`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.pretrain import PretrainResult

_Unlabelled = Annotated[
    str | None,
    Argument(metavar="UNLABELLED", help="A folder or a zip of photos, at any depth; or any DATA."),
]
_Labels = Annotated[
    str | None,
    Option(
        metavar="DATA",
        help="Labelled photos, to track kNN accuracy. Their test photos stay unseen.",
    ),
]


def pretrain(
    data: _Unlabelled = None,
    model: options.Model = None,
    labels: _Labels = None,
    size: options.Size = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the photos.")] = None,
    seed: options.Seed = None,
    group_by: options.GroupBy = None,
    recipe: options.Recipe = None,
    tensorboard: options.TensorBoard = None,
    out: options.Out = None,
    resume: options.Resume = False,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Train an encoder on photos that have no labels, with SimSiam."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        result = edgecnn.pretrain(
            data,
            recipe=recipe,
            model=model,
            labels=labels,
            size=size,
            epochs=epochs,
            seed=seed,
            group_by=group_by,
            tensorboard=tensorboard,
            out=out,
            resume=resume,
            force=force,
        )
        screen.show(result, _render)


def _render(console: "Console", result: "PretrainResult") -> None:
    from edgecnn.runtime.text import percent, shell_path

    metrics = result.history.kept.metrics
    console.print(
        f"\nThe embeddings have a spread of {metrics['spread']:.2f}, where 0 is a collapse."
    )
    if "knn_accuracy" in metrics:
        console.print(f"Their kNN accuracy is {percent(metrics['knn_accuracy'])}.")
    console.print(f"Wrote {result.run}, with {result.report.name}.")
    console.print(f"Next: edgecnn train DATA --weights {shell_path(result.run)}", style="bold")
