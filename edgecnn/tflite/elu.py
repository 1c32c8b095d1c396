"""Convert ELU to int8. Every interpreter has the op, but the converter leaves it in float.

So each ELU is converted as a Leaky ReLU with a recognisable slope, between the ELU's ranges, and
is then turned back into an ELU in the flatbuffer.
"""

import keras

from edgecnn.graph.graph import Node
from edgecnn.tflite.flatbuffer import make_op, pack, unpack

_MARKER_SLOPE = 0.31415558


def elu_placeholder(node: Node, _dtype: str) -> keras.Layer | None:
    """Give `Graph.build` the marked Leaky ReLU for an ELU node, and None for any other."""
    if node.activation != "elu":
        return None
    return keras.layers.LeakyReLU(_MARKER_SLOPE, name=node.name)


def restore_elus(flatbuffer: bytes) -> bytes:
    """Replace each marked Leaky ReLU in a converted file with an ELU."""
    model = unpack(flatbuffer)
    ops = model.subgraphs[0].operators
    for position, op in enumerate(ops):
        if abs(getattr(op.builtinOptions, "alpha", 0) - _MARKER_SLOPE) < 1e-7:
            ops[position] = make_op(model, "ELU", op.inputs, op.outputs)
    return pack(model)
