"""What `delegate --agent` and `--workflow` put in a spec."""

from __future__ import annotations

import codecs
import os

from byway.protocol.errors import BywayError
from byway.protocol.limits import COMMAND_BYTES_MAX, SCHEMA_BYTES_MAX, TEXT_CHARS_MAX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from byway.client.connection import Map


def make_agent(spec: Map, argv: list[bytes]) -> list[bytes]:
    """Gives what stands in the place of a command: the prompt, or the script."""
    if argv:
        hint = "put the whole prompt in quotes, or leave out --agent and --workflow"
        raise BywayError("there is a command as well as an agent or a workflow", hint)
    agent = {"model": spec.pop("model", ""), "workflow": "workflow" in spec}
    if path := spec.pop("schema", ""):
        import json

        try:
            agent["schema"] = json.dumps(json.loads(_read_text(path, SCHEMA_BYTES_MAX // 2)))
        except (ValueError, RecursionError) as error:
            raise BywayError(
                f"{path} is not JSON: {error}", "--schema takes a JSON Schema"
            ) from None
    if path := spec.pop("workflow", ""):
        text = _read_text(path, COMMAND_BYTES_MAX).encode()
        spec.setdefault("name", os.path.basename(path)[:TEXT_CHARS_MAX])
    else:
        text = spec["agent"]
    if not text.strip():
        raise BywayError(f"{path or 'the prompt'} is empty", "say what is to be done")
    spec.update(agent=agent, sandbox=not spec.pop("no_sandbox", False))
    if not spec["sandbox"]:
        spec.pop("network", None)
    return [text]


def _read_text(path: str, bytes_max: int) -> str:
    with open(path, "rb") as file:
        content = file.read(bytes_max + 1)
    if len(content) > bytes_max:
        raise BywayError(f"{path} is over the limit of {bytes_max} bytes", "shorten it")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise BywayError(f"{path} is not UTF-8", "save it as UTF-8") from None
