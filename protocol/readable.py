"""Records and times in the forms that JSON output uses."""

import base64
from datetime import UTC, datetime

import msgspec


def timestamp(wall: float) -> str:
    text = datetime.fromtimestamp(wall, UTC).isoformat(timespec="microseconds")
    return text.replace("+00:00", "Z")


def body_as_json(body: bytes) -> object:
    """A record's body for grep, jq and SQL. Bytes are text, or `{"base64": …}` if not UTF-8."""
    return _without_bytes(msgspec.msgpack.decode(body))


def _without_bytes(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_bytes(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value
