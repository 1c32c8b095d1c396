"""ELU in int8. Every interpreter has the op, but the converter leaves it in float.

So it is converted as a Leaky ReLU of a telltale slope, between the ELU's own ranges, and then
given its own op code back.
"""

import keras
from ai_edge_litert import schema_py_generated as schema

from edgecnn.graph.graph import Node
from edgecnn.tflite.flatbuffer import pack, unpack

_TELLTALE = 0.31415558


def disguised(node: Node, _dtype: str) -> keras.Layer | None:
    return keras.layers.LeakyReLU(_TELLTALE, name=node.name) if node.activation == "elu" else None


def undisguised(flatbuffer: bytes) -> bytes:
    model, code = unpack(flatbuffer), schema.BuiltinOperator.ELU
    for op in model.subgraphs[0].operators:
        if abs(getattr(op.builtinOptions, "alpha", 0) - _TELLTALE) < 1e-7:
            op.opcodeIndex, op.builtinOptionsType, op.builtinOptions = (
                len(model.operatorCodes),
                0,
                None,
            )
    model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
    return pack(model)
