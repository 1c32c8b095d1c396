"""`edgecnn run`"""

from typing import Any

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


@options.with_training_options
def run(
    data: options.Data = None,
    more_data: options.MoreData = None,
    device: options.Device = "local",
    threads: options.Threads = 1,
    latency: options.LatencyBudget = None,
    max_size: options.SizeBudget = None,
    time: options.Minutes = None,
    limit: options.Limit = None,
    max_drop: options.MaxDrop = None,
    prune: options.Prune = None,
    target_recall: options.TargetRecall = None,
    *,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **training: Any,
) -> None:
    """Train, export to int8 and benchmark, in one go. With a budget, find the best that fits."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_run

        result = edgecnn.run(
            data,
            *(more_data or ()),
            device=device,
            threads=threads,
            latency=latency,
            max_size=max_size,
            time=time,
            limit=limit,
            max_drop=max_drop,
            prune=prune,
            target_recall=target_recall,
            **training,
        )
        screen.show(result, show_run)
