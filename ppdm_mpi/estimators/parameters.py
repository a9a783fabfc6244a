"""Estimators' parameters, generated from the declarations of the options."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from ppdm_mpi.options import Option, declared

T = TypeVar("T")


def with_parameters(*classes: Any, where: Callable[[Option], Any] = lambda option: True) -> Callable[[T], T]:
    """Make a class an estimator whose parameters are its own fields, and the options of these `classes`."""

    def decorate(estimator: Any) -> Any:
        annotations = {}
        for options in classes:
            types = {each.name: each.type for each in fields(options)}
            for name, option in declared(options).items():
                if option.parameter_name and where(option):
                    annotations[option.parameter_name] = types[name]
                    setattr(estimator, option.parameter_name, option.default)
        estimator.__annotations__ = annotations | inspect.get_annotations(estimator)
        return dataclass(kw_only=True, eq=False, repr=False)(estimator)

    return decorate


def given_options(estimator: Any, options: Any) -> dict[str, Any]:
    """The estimator's parameters that are options of this class, by the options' names."""
    values = {
        name: getattr(estimator, option.parameter_name)
        for name, option in declared(options).items()
        if option.parameter_name and hasattr(estimator, option.parameter_name)
    }
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
