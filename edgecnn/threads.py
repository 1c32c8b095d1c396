"""Keep libraries' threads from getting in each other's way."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, for a loop of small products.

    Idle BLAS threads spin, and NumPy and SciPy each have their own. On a few cores, that makes
    such a loop several times slower.
    """
    limit: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limit
