from typing import TYPE_CHECKING

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.models import ModelList


def models(as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """List the models that train can use."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows.models import list_models

        screen.show(list_models(), _render)


def _render(console: "Console", result: "ModelList") -> None:
    from edgecnn.cli.display import print_table

    lines = [["Model", "Parameters", "MACs", "Input", "Weights, licence"]]
    for model in result.models:
        weights = f"ImageNet, {model.licence}" if model.weights else "none"
        figures = f"{model.parameters:,}", f"{model.macs / 1e6:,.1f} M", f"{model.size} px"
        lines.append([model.name, *figures, weights])
    print_table(console, lines, left=(0, 4))
    console.print(
        "\nCounted with ten classes. With the yolo extra, under AGPL-3.0, there are also:"
    )
    for task in dict.fromkeys(spec.task for spec in result.yolo):
        console.print(f"\nFor {task}: {', '.join(s.name for s in result.yolo if s.task == task)}.")
    console.print("\nNext: edgecnn train DATA --model NAME")
