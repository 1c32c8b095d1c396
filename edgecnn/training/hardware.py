"""Choose and name the hardware that trains."""

import logging
from dataclasses import dataclass

import keras
import pynvml

from edgecnn.extras import install_line
from edgecnn.runtime.machine import describe_machine

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    name: str
    gpu: bool

    def dtype_policy(self, precision: str) -> str:
        if precision != "auto":
            return precision
        return "mixed_float16" if self.gpu else "float32"


def find_hardware() -> Hardware:
    in_driver = _driver_gpus()
    if keras.distribution.list_devices("gpu"):
        return Hardware(f"{in_driver[0]} (GPU)" if in_driver else "GPU", gpu=True)
    if in_driver:
        backend = keras.backend.backend()
        remedy = f"run {install_line('gpu')}"
        if backend != "tensorflow":
            remedy = f"install a CUDA build of {backend}"
        logger.warning(
            f"The driver shows {in_driver[0]}, but {backend} cannot use it, so training runs on "
            f"the CPU. To use the GPU, {remedy}, and check CUDA_VISIBLE_DEVICES."
        )
    machine = describe_machine()
    return Hardware(f"{machine.model} (CPU, {machine.cores} cores)", gpu=False)


def make_repeatable(seed: int) -> None:
    keras.utils.set_random_seed(seed)
    if keras.backend.backend() == "tensorflow":
        import tensorflow

        tensorflow.config.experimental.enable_op_determinism()


def _driver_gpus() -> list[str]:
    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return [pynvml.nvmlDeviceGetName(handle) for handle in handles]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return []
