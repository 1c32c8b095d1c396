"""The child process that runs TensorFlow's converter. `edgecnn.compress.converter` starts it.

It reads pickled requests from stdin, and answers each with a pickled flatbuffer on stdout.
"""

import os
import pickle
import sys
from typing import Any

import numpy as np
import tensorflow as tf

from edgecnn.compress.converter import Request
from edgecnn.models.frozen import freeze


def convert(request: Request) -> bytes:
    model = request.graph.build()

    def forward(image: Any) -> Any:
        if request.calibration is not None:
            # Left to calibration, the input's scale would follow the photos, and a set of dark
            # ones would make the file misread raw pixels.
            image = tf.quantization.fake_quant_with_min_max_args(image, 0, 255)
        return model(image, training=False)

    frozen = freeze(forward, request.graph.input_shape)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if request.calibration is not None:
        photos = request.calibration
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([p[None].astype(np.float32)] for p in photos)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    return bytes(converter.convert())


def main() -> None:
    # The converter prints, so stdout moves out of its way.
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            pickle.dump(convert(pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


if __name__ == "__main__":
    main()
