"""Durations, sizes and untrusted text, as people type and read them."""

from byway.protocol.errors import BywayError
from byway.protocol.limits import DURATION_SECONDS_MAX, SIZE_BYTES_MAX

_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_SIZE_UNITS = ("", "K", "M", "G", "T", "P")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1.5h` or `1h30m`. A bare number counts seconds."""
    rest = text.strip().lower()
    if rest[-1:].isdigit() and not rest.strip("0123456789."):
        rest += "s"
    seconds = 0.0
    while True:
        after_number = rest.lstrip("0123456789.")
        after_unit = after_number.lstrip("mshd")
        try:
            number = float(rest.removesuffix(after_number))
            seconds += number * _UNIT_SECONDS[after_number.removesuffix(after_unit)]
        except (ValueError, KeyError):
            raise BywayError(f"{text!r} is not a duration", "write it like 90s, 5m or 2h") from None
        if not (rest := after_unit):
            break
    if seconds > DURATION_SECONDS_MAX:
        raise BywayError(f"{text} is over the limit of ten years", "give a shorter duration")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h" + (f"{minutes:02}m" if minutes else "")
    return f"{minutes}m" + (f"{whole_seconds:02}s" if whole_seconds else "")


def parse_size(text: str) -> int:
    """Bytes in `512M` or `1.5G`, which count in powers of 1024. `B` or `iB` may follow."""
    rest = text.strip().upper()
    unit = rest.lstrip("0123456789.")
    try:
        number = float(rest.removesuffix(unit))
        power = _SIZE_UNITS.index(unit.strip().removesuffix("IB").removesuffix("B"))
    except ValueError:
        raise BywayError(f"{text!r} is not a size", "write it like 512M or 2G") from None
    if (size := number * (1 << 10 * power)) > SIZE_BYTES_MAX:
        raise BywayError(f"{text} is over the limit of {format_size(SIZE_BYTES_MAX)}")
    return int(size)


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    return f"{size / (1 << 10 * power):.1f}".removesuffix(".0") + (_SIZE_UNITS[power] or "B")


def printable(text: str | bytes) -> str:
    """The same text on one line, with anything that a terminal would obey written as an escape."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def clip(text: str, chars_max: int) -> str:
    return text if len(text) <= chars_max else text[: chars_max - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
