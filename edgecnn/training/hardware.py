"""Choose and name the hardware that trains."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import keras
import pynvml

from edgecnn.extras import install_line
from edgecnn.models.graph import Graph
from edgecnn.runtime.machine import describe_machine, read_text
from edgecnn.training.parallel import training_devices, trains_on_gpu
from edgecnn.training.resources import driver_gpus

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    name: str
    gpu: bool
    bfloat16: bool = False  # the CPU multiplies in it

    def dtype_policy(self, precision: str, graph: Graph) -> str:
        if precision != "auto":
            return precision
        if self.gpu:
            return "mixed_float16"
        return "mixed_bfloat16" if self.bfloat16 and _gains_from_bfloat16(graph) else "float32"


def find_hardware() -> Hardware:
    in_driver = _driver_gpus()
    if trains_on_gpu():
        name, count = f"{in_driver[0]} (GPU)" if in_driver else "GPU", len(training_devices())
        return Hardware(f"{count} × {name}" if count > 1 else name, gpu=True)
    if in_driver:
        backend = keras.backend.backend()
        remedy = f"run {install_line('gpu')}"
        if backend != "tensorflow":
            remedy = f"install a CUDA build of {backend}"
        logger.warning(
            f"The driver shows {in_driver[0]}, but {backend} cannot use it, so training runs on "
            f"the CPU. To use the GPU, {remedy}, and check CUDA_VISIBLE_DEVICES."
        )
    return Hardware(describe_machine().as_cpu, False, _has_bfloat16())


def make_repeatable(seed: int) -> None:
    keras.utils.set_random_seed(seed)
    if keras.backend.backend() == "tensorflow":
        import tensorflow

        tensorflow.config.experimental.enable_op_determinism()


def _has_bfloat16() -> bool:
    uses_onednn = (
        keras.backend.backend() == "tensorflow" and os.getenv("TF_ENABLE_ONEDNN_OPTS") == "1"
    )
    return uses_onednn and "avx512_bf16" in read_text(Path("/proc/cpuinfo"))


def _gains_from_bfloat16(graph: Graph) -> bool:
    """Fine-tuning's steps are too small for it, and most depthwise gradients are far slower."""
    return bool(graph.of_kind("BatchNormalization")) and all(
        (*node.config["kernel_size"], *node.config["strides"]) == (3, 3, 1, 1)
        for node in graph.of_kind("DepthwiseConv2D")
    )


def _driver_gpus() -> list[str]:
    with driver_gpus() as handles:
        return [pynvml.nvmlDeviceGetName(handle) for handle in handles]
