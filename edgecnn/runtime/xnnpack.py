"""Turn on XNNPACK's int8 kernels in tflite-runtime, which has them but leaves them off."""

from __future__ import annotations

import ctypes
import sys
import weakref
from typing import Any

_SIGNED_AND_UNSIGNED = 3


class _Options(ctypes.Structure):
    """As in versions 2.13 and 2.14, the last of that package. Zero suits every later field."""

    _fields_ = (
        ("threads", ctypes.c_int32),
        ("flags", ctypes.c_uint32),
        ("rest", ctypes.c_char * 120),
    )


def apply_xnnpack(interpreter: Any, threads: int) -> None:
    """Apply the delegate, before tensors are allocated. The 32-bit ARM wheel has none."""
    wrapper = interpreter._interpreter
    library = ctypes.CDLL(sys.modules[type(wrapper).__module__].__file__)
    if not hasattr(library, "TfLiteXNNPackDelegateCreate"):
        return
    library.TfLiteXNNPackDelegateCreate.restype = ctypes.c_void_p
    options = _Options(threads, _SIGNED_AND_UNSIGNED)
    delegate = library.TfLiteXNNPackDelegateCreate(ctypes.byref(options))
    owner = _Owner()
    free = weakref.finalize(owner, library.TfLiteXNNPackDelegateDelete, ctypes.c_void_p(delegate))
    free.atexit = False
    # The interpreter drops this list after its own graph, which is the order that is needed.
    interpreter._delegates.append(owner)
    wrapper.ModifyGraphWithDelegate(delegate)


class _Owner:
    """The delegate is freed when this object is."""
