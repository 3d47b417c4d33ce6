"""Checking JSON against type annotations, so that a record is validated once, as it is read."""

import reprlib
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from sparsepath.graph import Plan

LARGEST = 2**63
"""No count or time is negative or comes near this, so sums and ratios of them stay finite."""

_NAMES = {bool: "true or false", str: "text", list: "a list", dict: "an object"}

Seconds = Annotated[float, 1 / LARGEST]
"""A time that can be divided by."""


def checked(value: Any, hint: Any, name: str) -> Any:
    """The value, with a plan made a Plan. Raises ValueError unless it fits the annotation.

    `Annotated` gives a number its least value, or a dict the annotations of its keys.
    """
    if get_origin(hint) in (Union, UnionType):
        (other,) = set(get_args(hint)) - {NoneType}
        return None if value is None else checked(value, other, name)
    hint, detail = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is Plan:
        return Plan.from_dict(value)
    if kind in (int, float):
        fits = type(value) in (int, kind) and (detail or 0) <= value < LARGEST
        wanted = "a positive number" if detail else "a count" if kind is int else "a number"
    else:
        fits, wanted = kind is Any or isinstance(value, kind), _NAMES.get(kind, "")
    if not fits:
        raise ValueError(f"{name} must be {wanted}, not {reprlib.repr(value)}")
    if kind is list:
        for item in value:
            checked(item, inner[0], f"an item of {name}")
    elif kind is dict:
        for key, wanted in (dict.fromkeys(value, inner[1]) | (detail or {})).items():
            checked(value.get(key), wanted, f"{name}.{key}")
    return value
