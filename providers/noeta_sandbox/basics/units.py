"""Sizes, CPU counts and durations, in the spellings that people use."""

import re
from datetime import timedelta

_NUMBER = r"(\d+(?:\.\d+)?(?:e\d{1,2})?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = re.compile(
    _NUMBER
    + r"\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
)


def parse_size(value: object) -> int:
    """Bytes. Every suffix is a power of 1024, as in Docker: `2g`, `2Gi` and `2GB` are equal."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size; write it like 512m, 2g, 2Gi or 2GB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_cpus(value: object) -> float:
    match = re.fullmatch(_NUMBER + r"\s*(m?)", str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a CPU count; write it like 2, 0.5 or 500m")
    return float(match[1]) / (1000 if match[2] else 1)


def parse_duration(value: object) -> float:
    """Seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    written = str(value).strip()
    text = written.lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    # After hours, as in 1H30M, a capital M can only be minutes.
    if "h" not in text and re.search(r"[\d\s]M(?![A-Za-z])", written):
        raise ValueError(
            f"{value!r} could be minutes or months; write minutes like 3min, and months in days, "
            "like 90d"
        )
    if re.search(r"\d\s*(mo|mth|y)", text):
        raise ValueError(f"{value!r} has months or years, which vary; write days, like 90d")
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"{value!r} is not a duration; write seconds, or 90s, 30m, 1h30m, 14d")
    return sum(
        float(number) * _SECONDS.get(unit, _SECONDS[unit[0]])
        for number, unit in _DURATION_PART.findall(text)
    )


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.3g}{unit}"
    return f"{seconds:.3g}s"
