"""Start the child processes of an export. Importing this loads no framework."""

from edgecnn.child import Child

_ON_THE_CPU = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}


def converter_child() -> Child:
    """Run TensorFlow's converter in a child process, since it can abort."""
    return Child(
        "edgecnn.exporters.converter_process", "TensorFlow's converter", variables=_ON_THE_CPU
    )


def tfmot_child() -> Child:
    """Run tensorflow-model-optimization in a child process, since it needs Keras 2."""
    return Child(
        "edgecnn.compress.pruning.tfmot_process",
        "tensorflow-model-optimization",
        variables=_ON_THE_CPU,
    )
