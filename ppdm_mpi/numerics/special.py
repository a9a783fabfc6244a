"""`scipy.special`, imported at its first use. That takes a fifth of a second, which predicting can save."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # Python itself asks for the likes of __path__
        raise AttributeError(name)
    import scipy.special

    return getattr(scipy.special, name)
