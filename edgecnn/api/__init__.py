"""The functions behind `import edgecnn`, which the command line calls too.

Each one turns options, named as the flags are, into the arguments of a workflow. It imports that
workflow only when it is called, since some take seconds to load.
"""

from edgecnn.api.board_commands import (
    add_device,
    bench,
    camera,
    check_device,
    compare,
    deploy,
    fetch,
    list_devices,
    predict,
    remove_device,
    setup_device,
)
from edgecnn.api.model_commands import (
    audit,
    cache,
    export,
    list_models,
    pretrain,
    report,
    run,
    sweep,
    train,
)
from edgecnn.api.output import set_verbosity
from edgecnn.storage import to_json

__all__ = [
    "add_device", "audit", "bench", "cache", "camera", "check_device", "compare", "deploy",
    "export", "fetch", "list_devices", "list_models", "predict", "pretrain", "remove_device",
    "report", "run", "set_verbosity", "setup_device", "sweep", "to_json", "train",
]  # fmt: skip
