"""Say which optional dependencies are missing. Nothing is ever installed at run time."""

from importlib.util import find_spec

from edgecnn.runtime.errors import MachineError


def install_line(extra: str) -> str:
    """Return the advice on how to install one of edgecnn's extras."""
    line = f"`pip install '.[{extra}]'` in edgecnn's source folder"
    if find_spec("picamera2"):
        return f"{line}, in a separate venv: it may replace the NumPy that picamera2 was built for"
    return line


def require(purpose: str, extra: str, *modules: str) -> None:
    """Raise unless the modules are installed, naming the extra that brings them."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MachineError(
            f"{purpose} needs {missing[0]}, which is not installed. Run {install_line(extra)}."
        )


def require_training(purpose: str, *, tensorboard: bool = False) -> None:
    """Raise unless the packages for training are installed."""
    require(purpose, "train", "keras", "sklearn", "psutil")
    if tensorboard:
        require("--tensorboard", "tensorboard", "tensorboard")
