"""Reads the keys of a config.json by the library's table of rules, which explains their fields."""

import json
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from .build import NATIVE_DIRECTORY

_TABLE = (NATIVE_DIRECTORY / "msgla/include/msgla/io/config_keys.hpp").read_text()
RULES = {rule["key"]: rule for rule in map(json.loads, re.findall(r'R"\((.*?)\)"', _TABLE, re.S))}

_MAX_INTEGER = 999_999_999


def resolve_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each key of the table, with its default applied; None if it is null or ignored.

    Raises a ValueError that names the first key of `stored` that breaks its rule.
    """
    config: dict[str, Any] = {}
    for key, rule in RULES.items():
        config[key] = None
        if not config.get(rule.get("when"), True) or config.get(rule.get("unless")):
            continue
        name = rule["alias"] if "alias" in rule and stored.get(key) is None else key
        value = stored.get(name, rule.get("default"))
        if "gla" in rule and config["model_type"] == "gla":
            value = rule["gla"]
        elif value is None:
            value = False if rule["type"] == "boolean" else rule.get("default")
        if value is None and rule["type"] == "head_counts":
            quotient, remainder = divmod(config["num_heads"], len(config["scales"]))
            value = [quotient + (branch < remainder) for branch in range(len(config["scales"]))]
        try:
            config[key] = None if value is None else _parse_value(value, rule, config)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} is {value!r}, but {error}") from None
    return config


def _parse_value(value: Any, rule: dict[str, Any], config: dict[str, Any]) -> Any:
    """`config` has the earlier keys. An error's message completes "KEY is VALUE, but"."""
    choices = [config[rule["equals"]]] if "equals" in rule else rule.get("enum", [value])
    _require(value in choices, f"msgla implements only {' or '.join(map(str, choices))}")
    minimum = config.get(rule.get("min", 1), rule.get("min", 1))
    match rule["type"]:
        case "null":
            raise ValueError("msgla implements only null")
        case "boolean":
            _require(isinstance(value, bool), "it must be true or false")
        case "integer":
            value = _parse_integer(value, minimum)
            if value and (excluded_value := config.get(rule.get("excludes", ""))):
                raise ValueError(f"that needs {rule['excludes']} 0, not {excluded_value}")
        case "number":
            above, maximum = rule.get("above", -math.inf), rule.get("max", math.inf)
            value = _parse_number(value)
            _require(above < value <= maximum, f"it must be in ({above}, {maximum}]")
        case "factor":
            value = _parse_number(value)
            _require(
                minimum <= config["hidden_size"] * value <= _MAX_INTEGER,
                f"its product with hidden_size must be from {minimum} to {_MAX_INTEGER}",
            )
        case "scales":
            value = [_parse_integer(scale, 1) for scale in value]
            _require(0 < len(value) == len(set(value)), "it needs distinct scales, at least one")
        case "head_counts":
            value = [_parse_integer(count, 0) for count in value]
            head_count, scale_count = config["num_heads"], len(config["scales"])
            _require(
                len(value) == scale_count and sum(value) == head_count and min(value) > 0,
                f"it must split num_heads, {head_count}, over {scale_count} scales",
            )
    return value


def _parse_number(value: Any) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    _require(is_number and math.isfinite(value), "it must be a finite number")
    return float(value)


def _parse_integer(value: Any, minimum: int) -> int:
    """Accepts 1.0 for 1."""
    _require(
        _parse_number(value).is_integer() and minimum <= value <= _MAX_INTEGER,
        f"it needs integers from {minimum} to {_MAX_INTEGER}",
    )
    return int(value)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
