"""Settings that the frameworks read once, when they are first imported."""

import os
import platform


def configure_frameworks() -> None:
    """Set the frameworks' environment variables, except those that the user has set."""
    # TensorFlow leaves oneDNN off on x86 CPUs without AVX-512, where it is still much faster.
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Or the first process takes all of the GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # ONNX Runtime reports to Microsoft from its first import, before its own switch can be reached.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
