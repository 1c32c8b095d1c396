"""`edgecnn train`"""

from typing import Any

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


@options.with_training_options
def train(
    data: options.Data = None,
    more_data: options.MoreData = None,
    *,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **training: Any,
) -> None:
    """Train a classifier or a detector on a folder of photos."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_train

        screen.show(edgecnn.train(data, *(more_data or ()), **training), show_train)
