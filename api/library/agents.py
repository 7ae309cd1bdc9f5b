"""`byway.agent`: what `delegate --agent` does, from Python."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from byway.library.classes import is_model
from byway.library.context import current
from byway.library.handles import Handle
from byway.library.options import AgentOptions, Order, read_options
from byway.protocol.limits import SCHEMA_BYTES_MAX

T = TypeVar("T")


@overload
def agent(
    prompt: str, result: type[T], *, stdin: bytes | str = b"", **options: Unpack[AgentOptions]
) -> Handle[T]: ...
@overload
def agent(
    prompt: str, *, stdin: bytes | str = b"", **options: Unpack[AgentOptions]
) -> Handle[str]: ...
def agent(
    prompt: str, result: Any = str, *, stdin: bytes | str = b"", **options: Unpack[AgentOptions]
) -> Handle[Any]:
    """Start an agent. Its answer is text, or is held to the type `result`, such as a dataclass."""
    if not prompt.strip():
        raise ValueError("byway.agent needs a prompt")
    schema, parse = _shape_of(result)
    given = read_options(options, AgentOptions)
    given["agent"] = {"model": given.pop("model", ""), "schema": schema}
    given.setdefault("sandbox", True)
    content = stdin.encode() if isinstance(stdin, str) else stdin
    order = Order(given, [prompt.encode()])
    spec = {**order.spec, "stdin": current().store(content)}
    work = hashlib.sha256(b"\0".join([prompt.encode(), schema.encode(), content])).hexdigest()[:32]
    work += f"/{spec.get('key', '')}/{spec.get('on', '')}"
    return Handle(order, spec, work, lambda read: parse(read("stdout")))


def _shape_of(result: Any) -> tuple[str, Callable[[bytes], Any]]:
    """A JSON Schema, and the way from an answer to a value."""
    if result is str:
        return "", lambda answer: answer.decode(errors="replace").removesuffix("\n")
    if isinstance(result, type) and is_model(result):
        model: Any = result
        schema, parse = model.model_json_schema(), model.model_validate_json
    else:
        import msgspec

        schema, parse = msgspec.json.schema(result), msgspec.json.Decoder(result).decode
    if len(text := json.dumps(schema)) > SCHEMA_BYTES_MAX:
        raise ValueError(f"the schema of {result} is over the limit of {SCHEMA_BYTES_MAX} bytes")
    return text, parse
