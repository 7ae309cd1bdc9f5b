"""Work that every agent would do before its first reply, done once where agents are forked from.

The SDK builds its parsers and loads parts of itself on first use, which takes far longer than the
rest of an agent's start. Nothing here opens a connection or starts a thread.
"""

import codecs
import json

import anthropic
import anyio
import httpx2
import trio

from byway.agents import tools

_BLOCKS = [
    (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "."},
    ),
    ({"type": "text", "text": ""}, {"type": "text_delta", "text": "."}),
    (
        {"type": "tool_use", "id": "", "name": "", "input": {}},
        {"type": "input_json_delta", "partial_json": "{}"},
    ),
]


def rehearse() -> None:
    codecs.lookup("idna")
    trio.run(anyio.sleep, 0)  # This loads its backend for trio.
    for tool in tools.TOOLS:
        tools.definition(tool)
    client = anthropic.Anthropic(  # The async one would start a thread.
        api_key="none",
        base_url="http://rehearsal.invalid",
        http_client=httpx2.Client(transport=httpx2.MockTransport(_reply)),
    )
    with client, client.messages.stream(model="none", max_tokens=1, messages=[]) as stream:
        stream.get_final_message().to_dict()


def _reply(request: httpx2.Request) -> httpx2.Response:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "", "type": "message", "role": "assistant", "model": "none", "content": []}
    events: list[dict[str, object]] = [
        {"type": "message_start", "message": {**message, "usage": usage}}
    ]
    for index, (block, delta) in enumerate(_BLOCKS):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)
