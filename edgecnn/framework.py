"""Settings that TensorFlow reads once, when it is first imported."""

import os
import platform


def configure_tensorflow() -> None:
    """The user's own environment wins."""
    # TensorFlow leaves oneDNN off on x86 CPUs without AVX-512, where it is still much faster.
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Or the first process takes all of the GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
