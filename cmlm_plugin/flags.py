"""Declaring and checking command-line flags."""

from dataclasses import field
from typing import Any

from cmlm_plugin.errors import UsageError


def flag(default: Any, help: str) -> Any:
    """A dataclass field that fairseq turns into a flag."""
    return field(default=default, metadata={"help": help})


def flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def require_at_least(minimum: float, config: Any, *field_names: str) -> None:
    for name in field_names:
        value = getattr(config, name)
        if not (isinstance(value, int | float) and value >= minimum):
            raise UsageError(f"{flag_name(name)} must be at least {minimum}, not {value!r}.")


def require_fraction(config: Any, *field_names: str, one_allowed: bool = False) -> None:
    for name in field_names:
        value = getattr(config, name)
        if not (0 <= value < 1 or (one_allowed and value == 1)):
            top = "at most 1" if one_allowed else "below 1"
            raise UsageError(f"{flag_name(name)} must be at least 0 and {top}, not {value}.")
