"""Short descriptions of the commands' results, whose fields can hold pages of numbers."""

from pathlib import PurePath


def short_repr(result: object, **highlights: object) -> str:
    """Describe a result by its class and its few `highlights`, leaving out those that are None."""
    parts = [f"{name}={_shown(value)}" for name, value in highlights.items() if value is not None]
    return f"<{type(result).__name__} {', '.join(parts)}>"


def _shown(value: object) -> str:
    if isinstance(value, float):
        return repr(round(value, 3))
    return repr(str(value) if isinstance(value, PurePath) else value)
