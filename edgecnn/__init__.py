"""From a folder of photos to a verified int8 model, benchmarked on a Raspberry Pi or Jetson.

    import edgecnn
    run = edgecnn.train("photos", epochs=2, out="run")
    edgecnn.export(run, int8=True, max_drop=0.5)
    edgecnn.bench(run, device="pi").results[-1].accuracy

Each command of the command line is a function here, and each option is a keyword argument:
`--max-drop` is `max_drop`. A function returns what `--json` prints, as a frozen dataclass, and
raises an `EdgeCnnError` where the command would exit with an error. `set_verbosity` chooses how
much progress is shown. `Classifier`, `Detector` and `watch` run a model in your own program.
"""

# A board gets this file with `runtime` and nothing else, and may run it on Python 3.8.

from importlib import import_module
from typing import TYPE_CHECKING

from edgecnn.runtime.errors import EdgeCnnError, GateError, InputError, MachineError

__version__ = "0.5.0"

__all__ = [
    "Classifier",
    "Detector",
    "EdgeCnnError",
    "GateError",
    "InputError",
    "MachineError",
    "add_device",
    "audit",
    "bench",
    "cache",
    "camera",
    "check_device",
    "compare",
    "deploy",
    "export",
    "fetch",
    "list_devices",
    "list_models",
    "predict",
    "pretrain",
    "remove_device",
    "report",
    "run",
    "set_verbosity",
    "setup_device",
    "sweep",
    "to_json",
    "train",
    "watch",
]

if TYPE_CHECKING:
    from edgecnn.api import (
        add_device,
        audit,
        bench,
        cache,
        camera,
        check_device,
        compare,
        deploy,
        export,
        fetch,
        list_devices,
        list_models,
        predict,
        pretrain,
        remove_device,
        report,
        run,
        set_verbosity,
        setup_device,
        sweep,
        to_json,
        train,
    )
    from edgecnn.runtime import Classifier, Detector, watch
else:

    def __getattr__(name):
        """Import a public name when it is first used, so that `import edgecnn` is instant."""
        if name not in __all__:
            raise AttributeError(f"module 'edgecnn' has no attribute {name!r}")
        if name in ("Classifier", "Detector", "watch"):
            return getattr(import_module("edgecnn.runtime"), name)
        try:
            return getattr(import_module("edgecnn.api"), name)
        except ModuleNotFoundError as error:
            if error.name != "edgecnn.api":
                raise
            raise AttributeError(
                f"edgecnn.{name} needs edgecnn to be installed. This copy holds only the runtime, "
                "with Classifier, Detector and watch."
            ) from None

    def __dir__():
        return sorted({*__all__, "__version__"})
