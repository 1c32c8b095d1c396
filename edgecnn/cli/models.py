"""`edgecnn models`"""

from typing import TYPE_CHECKING

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.models import ModelList


def models(as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """List the models that train can use."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.list_models(), _render)


def _render(console: "Console", result: "ModelList") -> None:
    from edgecnn.cli.tables import print_table

    rows = [["Model", "Parameters", "MACs", "Input", "Weights, licence"]]
    for model in result.models:
        weights = f"ImageNet, {model.licence}" if model.weights else "none"
        figures = f"{model.parameters:,}", f"{model.macs / 1e6:,.1f} M", f"{model.size} px"
        rows.append([model.name, *figures, weights])
    print_table(console, rows, left=(0, 4))
    console.print(
        "\nThese figures are for ten classes. Given boxes, a model with weights becomes a detector."
        "\nThe yolo extra adds these models, under AGPL-3.0:"
    )
    for task in dict.fromkeys(spec.task for spec in result.yolo):
        names = [spec.name for spec in result.yolo if spec.task == task]
        console.print(f"\nFor {task}: {', '.join(names)}.")
    console.print("\nNext: edgecnn train DATA --model NAME")
