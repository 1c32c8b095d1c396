"""The child processes of an export. Importing this loads no framework."""

from edgecnn.child import Child

_ON_THE_CPU = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}


def converter_child() -> Child:
    return Child(
        "edgecnn.exporters.converter_process", "TensorFlow's converter", variables=_ON_THE_CPU
    )


def tfmot_child() -> Child:
    return Child(
        "edgecnn.compress.pruning.tfmot_process",
        "tensorflow-model-optimization",
        variables=_ON_THE_CPU,
    )
