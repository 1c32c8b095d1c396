"""Choose and name the hardware that trains."""

import logging
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import keras

from edgecnn.extras import install_line
from edgecnn.graph.graph import Graph
from edgecnn.runtime.machine import describe_machine, read_text
from edgecnn.training.data_parallel import training_devices, trains_on_gpu
from edgecnn.training.resources import (
    UNNAMED_GPU,
    driver_gpus,
    gpu_name,
    is_gpu_order_known,
    visible_gpus,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """The processor that training runs on."""

    name: str
    gpu: bool
    bfloat16: bool = False  # the CPU multiplies in it

    def dtype_policy(self, precision: str, graph: Graph) -> str:
        """Return the Keras dtype policy for the `precision` setting, which may be "auto"."""
        if precision != "auto":
            return precision
        if self.gpu:
            return "mixed_float16"
        return "mixed_bfloat16" if self.bfloat16 and _gains_from_bfloat16(graph) else "float32"


def find_hardware() -> Hardware:
    """Find the hardware that Keras will use, and warn of a GPU that it cannot."""
    in_driver = _driver_gpus()
    if trains_on_gpu():
        count = len(training_devices())
        names = " and ".join(dict.fromkeys(in_driver[:count]))
        name = f"{names} (GPU)" if names else "GPU"
        return Hardware(f"{count} × {name}" if count > 1 else name, gpu=True)
    if in_driver:
        logger.warning(
            f"The driver shows {in_driver[0]}, but {keras.backend.backend()} cannot use it, so "
            f"training runs on the CPU. To use the GPU, {_gpu_remedy()}."
        )
    return Hardware(describe_machine().as_cpu, gpu=False, bfloat16=_has_bfloat16())


def make_repeatable(seed: int) -> None:
    """Seed the framework, and make a GPU's float32 the same as a CPU's.

    Recent GPUs would multiply in TensorFloat-32, whose error alone can fail an export's checks.
    """
    keras.utils.set_random_seed(seed)
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow

        tensorflow.config.experimental.enable_op_determinism()
        # With this graph optimization, a step sometimes sees a weight that it has already updated.
        tensorflow.config.optimizer.set_experimental_options({"dependency_optimization": False})
        tensorflow.config.experimental.enable_tensor_float_32_execution(False)
    elif backend == "jax":
        import jax

        jax.config.update("jax_default_matmul_precision", "float32")
    elif backend == "torch":
        import torch

        torch.backends.cudnn.allow_tf32 = False


def _gpu_remedy() -> str:
    backend = keras.backend.backend()
    if backend != "tensorflow":
        return f"install a CUDA build of {backend}"
    if platform.system() == "Windows":
        return "run edgecnn under WSL2"
    if platform.machine() == "aarch64":  # TensorFlow's ARM wheels have no GPU support
        return "install a CUDA build of PyTorch and set KERAS_BACKEND=torch"
    return f"run {install_line('gpu')}"


def _has_bfloat16() -> bool:
    uses_onednn = (
        keras.backend.backend() == "tensorflow" and os.getenv("TF_ENABLE_ONEDNN_OPTS") == "1"
    )
    return uses_onednn and "avx512_bf16" in read_text(Path("/proc/cpuinfo"))


def _gains_from_bfloat16(graph: Graph) -> bool:
    """Return whether a graph trains from scratch, and has only fast depthwise convolutions.

    Fine-tuning's steps are too small for bfloat16, and most depthwise gradients are far slower.
    """
    return bool(graph.of_kind("BatchNormalization")) and all(
        (*node.config["kernel_size"], *node.config["strides"]) == (3, 3, 1, 1)
        for node in graph.of_kind("DepthwiseConv2D")
    )


def _driver_gpus() -> list[str]:
    """Return the names of the GPUs that this process may use."""
    with driver_gpus() as handles:
        can_name = is_gpu_order_known(handles)
        return [gpu_name(handle) if can_name else UNNAMED_GPU for handle in visible_gpus(handles)]
