"""Write the smallest int8 model, with which `device check` finds out whether an interpreter works.

It ships as a file, because 32-bit ARM has no LiteRT to build it with.
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.devices.software import SAMPLE_MODEL


def sample_model() -> bytes:
    """One dense layer."""
    weights, bias = np.ones(4, np.int8).view(np.uint8), np.zeros(2, np.int32).view(np.uint8)
    kinds = schema.TensorType
    layout = [([1, 2], kinds.INT8, 0), ([2, 2], kinds.INT8, 1), ([2], kinds.INT32, 2)]
    scale = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    tensors = [
        schema.TensorT(shape, kind, buffer, f"tensor{number}", scale)
        for number, (shape, kind, buffer) in enumerate([*layout, layout[0]])
    ]
    dense = schema.BuiltinOperator.FULLY_CONNECTED
    op = schema.OperatorT(
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(),
    )
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(dense, version=4, builtinCode=dense)],
        subgraphs=[schema.SubGraphT(tensors, [0], [3], [op])],
        buffers=[schema.BufferT(), schema.BufferT(weights), schema.BufferT(bias)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    SAMPLE_MODEL.write_bytes(sample_model())
