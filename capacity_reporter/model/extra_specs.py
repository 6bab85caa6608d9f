"""Whether a backend suits a volume type. A test holds this against Cinder's `CapabilitiesFilter`.

Cinder need not be installed here, and its API cannot be asked: `get_pools` fails on a thin pool
when it is given a volume type.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMERIC = {"=": operator.ge} | {sign: _ORDERS[sign] for sign in ("==", "!=", "<=", ">=")}
_TRUE_WORDS = ("1", "t", "true", "on", "y", "yes")


def satisfies(capabilities: Mapping[str, Any], extra_specs: Mapping[str, str]) -> bool:
    return all(_has(capabilities, key, wanted) for key, wanted in extra_specs.items())


def capability_path(key: str) -> list[str] | None:
    """The capability that a spec is about. None if it has another scope, and is for a driver."""
    scope, *rest = key.split(":")
    return rest if scope == "capabilities" else None if rest else [scope]


def _has(found: Any, key: str, wanted: str) -> bool:
    if (path := capability_path(key)) is None:
        return True
    try:
        for name in path:
            found = found[name]
    except (KeyError, TypeError):
        return False
    return any(_matches(value, wanted) for value in (found if isinstance(found, list) else [found]))


def _matches(value: Any, wanted: str | None) -> bool:
    if value is None or wanted is None:
        return value is wanted
    sign, *operands = wanted.split() or [""]
    try:
        if sign == "<or>":
            return value in operands[::2]
        if sign == "<in>":
            return operands[0] in value
        if sign == "<is>":
            return _is_true(value) == _is_true(operands[0])
        if sign in _NUMERIC:
            return bool(_NUMERIC[sign](float(value), float(operands[0])))
        if sign.startswith("s") and sign[1:] in _ORDERS:
            return _ORDERS[sign[1:]](value, operands[0])
    except (IndexError, TypeError, ValueError):
        return False
    return bool(value == wanted)


def _is_true(value: object) -> bool:
    return str(value).strip().lower() in _TRUE_WORDS
