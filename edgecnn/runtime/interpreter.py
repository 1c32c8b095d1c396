"""Load a .tflite file and run it, in LiteRT or else in tflite-runtime."""

from __future__ import annotations

import importlib
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import CLASSIFICATION, InputRange, ModelCard, read_card
from edgecnn.runtime.errors import InputError, MachineError, raise_if_machine_failed, reading
from edgecnn.runtime.metadata import Metadata, read_metadata
from edgecnn.runtime.quiet_load import quiet_load

GREY_WEIGHTS = np.array([[0.299], [0.587], [0.114]])  # ITU-R BT.601 luma
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
WEIGHTED_OPS = (*_CONVOLUTIONS, "FULLY_CONNECTED")
_SHAPING_OPS = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE", "DELEGATE")  # they change no value


class ModelLoadError(InputError):
    """The interpreter `runtime` refused a model file, for this `reason`."""

    def __init__(self, name: str, runtime: str, reason: str) -> None:
        super().__init__(
            f"{runtime} cannot load {name}: {reason}. The file is truncated or was made for "
            "another runtime; copy or export it again."
        )
        self.runtime = runtime
        self.reason = reason


def find_interpreter() -> tuple[Any, str]:
    """Return the interpreter's class, and its package and version, in one string."""
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            interpreter = importlib.import_module(f"{package}.interpreter").Interpreter
        except ImportError as error:
            if error.name == package:
                continue
            raise MachineError(f"{package} is installed but does not load: {error}.") from error
        version = importlib.import_module(package).__version__
        return interpreter, f"{package.replace('_', '-')} {version}"
    # Left to itself, pip would bring a NumPy that picamera2 was not built for.
    raise MachineError(
        "No TFLite interpreter is installed. Run "
        f"`pip install ai-edge-litert numpy=={np.__version__}`, or "
        "`pip install tflite-runtime 'numpy<2'` on 32-bit Pi OS and JetPack 5."
    )


class TfliteModel:
    """A .tflite file loaded in an interpreter, with its card or its standard metadata.

    If its `content` is given, `path` only names it.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int = 1, content: bytes | None = None
    ) -> None:
        if threads < 1:
            raise InputError(f"A model needs at least 1 thread, not {threads}.")
        self.name = os.fspath(path)
        interpreter_class, self.runtime = find_interpreter()
        if content is None:
            with reading(path):
                content = Path(path).read_bytes()
        if self.name.endswith((".engine", ".plan", ".trt", ".onnx")):
            raise InputError(
                f"{self.name} is not a .tflite, and a TensorRT engine runs only where it was "
                "built. `edgecnn bench RUN --device jetson` builds one there from the run."
            )
        self.card: ModelCard | None = read_card(content, self.name)
        if content[4:8] != b"TFL3":
            raise InputError(f"{self.name} is not a TFLite model. Give a .tflite file.")
        try:
            with quiet_load():
                self._interpreter = interpreter_class(model_content=content, num_threads=threads)
                if self.runtime.startswith("tflite-runtime"):
                    from edgecnn.runtime.xnnpack import apply_xnnpack

                    apply_xnnpack(self._interpreter, threads)
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise_if_machine_failed(error, path)
            # The interpreter runs all its complaints together. The first is enough.
            cause = re.split(r"\n|\.\s*(?=[A-Z]|$)", str(error).strip())[0]
            raise ModelLoadError(self.name, self.runtime, cause) from error
        self.metadata = Metadata() if self.card else read_metadata(content)
        self.inputs: list[dict[str, Any]] = self._interpreter.get_input_details()
        self.outputs: list[dict[str, Any]] = self._interpreter.get_output_details()
        if self.card and len(self.outputs) > 1:  # converters keep their names, but not their order
            named = self._interpreter.get_signature_runner().get_output_details()
            self.outputs = [named[name] for name in sorted(named)]
        self.has_lone_sigmoid = not self.card and self._ends_in_lone_sigmoid()
        # Bound once, so that a timing loop measures the interpreter and nothing else.
        self.invoke = self._interpreter.invoke

    @property
    def task(self) -> str:
        """The task in its card. A file without one is taken for a classifier."""
        return self.card.task if self.card else CLASSIFICATION

    @property
    def delegate(self) -> str:
        """How much of the model XNNPACK really runs. Its log line does not tell."""
        ops = self._interpreter._get_ops_details()
        delegates = [op for op in ops if op["op_name"] == "DELEGATE"]
        # A delegate's inputs include the weights of every op that it took.
        taken = {index for op in delegates for index in op["inputs"]}
        widened = (op for op in ops if op["op_name"] == "DEQUANTIZE" and op["inputs"][0] in taken)
        taken |= {op["outputs"][0] for op in widened}  # as float16 weights are
        # Older versions leave a dense layer with a scale for each output, which costs little.
        convolutions = [op for op in ops if op["op_name"] in _CONVOLUTIONS]
        layers = convolutions or [op for op in ops if op["op_name"] in WEIGHTED_OPS]
        is_delegated = [op["inputs"][1] in taken for op in layers]
        if not delegates or (is_delegated and not any(is_delegated)):
            return "none"
        return "XNNPACK" if all(is_delegated) else "XNNPACK in part"

    @property
    def precision(self) -> str:
        """The type that the convolutions and dense layers compute in."""
        dtypes = {
            tensor["index"]: np.dtype(tensor["dtype"]).name
            for tensor in self._interpreter.get_tensor_details()
        }
        kinds = set()
        for op in self._interpreter._get_ops_details():
            if op["op_name"] in WEIGHTED_OPS:
                activations, weights = (dtypes[index] for index in op["inputs"][:2])
                is_dynamic_range = activations == "float32" and weights != "float32"
                kinds.add("dynamic" if is_dynamic_range else activations)
        if kinds == {"float32"} and "float16" in dtypes.values():
            return "float16"
        return "+".join(sorted(kinds)) or str(np.dtype(self.inputs[0]["dtype"]).name)

    def _ends_in_lone_sigmoid(self) -> bool:
        """Tell whether the only output is one probability, as in a model of two classes."""
        if [int(np.prod(output["shape"])) for output in self.outputs] != [1]:
            return False
        kinds = [op["op_name"] for op in self._interpreter._get_ops_details()]
        return [kind for kind in kinds if kind not in _SHAPING_OPS][-1:] == ["LOGISTIC"]

    def set_input(self, values: NDArray[Any], position: int = 0) -> None:
        self._interpreter.set_tensor(self.inputs[position]["index"], values)

    def read_outputs(self) -> list[NDArray[np.float32]]:
        """Return the dequantized outputs, without their batch axis."""
        outputs = []
        for details in self.outputs:
            values = self._interpreter.get_tensor(details["index"]).astype(np.float32, copy=False)
            scale, zero_point = details["quantization"]
            if scale:
                values = (values - zero_point) * np.float32(scale)
            outputs.append(values[0] if values.ndim > 1 else values)
        if self.has_lone_sigmoid:  # it is the second class's probability
            return [np.append(1 - outputs[0], outputs[0])]
        return outputs


class ImageModel:
    """Feeds RGB uint8 pixels to a model with one image input, whatever its type and range."""

    def __init__(self, model: TfliteModel, pixel_range: InputRange) -> None:
        self.model = model
        self.invoke_ms = 0.0  # of the latest run
        details = model.inputs[0]
        # The input value for each of the 256 pixel values.
        values = np.linspace(pixel_range[0], pixel_range[1], 256)
        if np.issubdtype(details["dtype"], np.integer):
            scale, zero_point = details["quantization"]
            limits = np.iinfo(details["dtype"])
            values = np.clip(np.round(values / (scale or 1) + zero_point), limits.min, limits.max)
        self._dtype = details["dtype"]
        self._lookup_table = (
            None if np.array_equal(values, range(256)) else values.astype(self._dtype)
        )
        self._is_grey = details["shape"][-1] == 1

    def run(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        """Return the outputs for one preprocessed (height, width, 3) picture."""
        if self._is_grey:
            pixels = np.round(pixels @ GREY_WEIGHTS).astype(np.uint8)
        if self._lookup_table is None:
            values = pixels
        elif self._lookup_table.ndim == 1:
            values = self._lookup_table[pixels]
        else:  # a column for each channel
            values = self._lookup_table[pixels, np.arange(3)]
        self.model.set_input(values[np.newaxis].astype(self._dtype, copy=False))
        start = time.perf_counter()
        self.model.invoke()
        self.invoke_ms = 1000 * (time.perf_counter() - start)
        return self.model.read_outputs()
