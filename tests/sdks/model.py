"""A sample model that answers as OpenAI and Anthropic do. Each answer uses 60 tokens.

The answers are built from the SDKs' own types, so a misspelt field fails here. A stream stops
after its first word until a client asks for /go-on, which shows that nothing holds it back.
"""

import json
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Semaphore
from typing import Any

import anthropic.types
from openai.types import CompletionUsage
from openai.types.create_embedding_response import Usage as EmbeddingUsage
from openai.types.responses import ResponseUsage

Json = dict[str, Any]

WORDS = ["Hello, ", '"usage": {"total_tokens": 1}', " wörld"]
CHAT_USAGE = CompletionUsage(prompt_tokens=20, completion_tokens=40, total_tokens=60).to_dict()
MESSAGE_USAGE = anthropic.types.Usage(
    input_tokens=5, cache_read_input_tokens=10, cache_creation_input_tokens=5, output_tokens=40
).to_dict()
EMBEDDING_USAGE = EmbeddingUsage(prompt_tokens=60, total_tokens=60).to_dict()
RESPONSE_USAGE = {"input_tokens": 20, "output_tokens": 40, "total_tokens": 60}
assert RESPONSE_USAGE.keys() <= ResponseUsage.model_fields.keys()

MESSAGE = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": []}
WHOLE: dict[str, Json] = {
    "/v1/chat/completions": {"choices": [{"message": {"content": "Hi"}}], "usage": CHAT_USAGE},
    "/v1/messages": MESSAGE | {"content": [{"type": "text", "text": "Hi"}], "usage": MESSAGE_USAGE},
    "/v1/embeddings": {"data": [{"embedding": [0.5]}], "usage": EMBEDDING_USAGE},
}
go_on = Semaphore(0)


def words() -> Iterator[str]:
    yield WORDS[0]
    if go_on.acquire(timeout=30):
        yield from WORDS[1:]


def events(path: str) -> Iterator[Json]:
    if path == "/v1/chat/completions":
        yield from ({"choices": [{"index": 0, "delta": {"content": word}}]} for word in words())
        yield {"choices": [], "usage": CHAT_USAGE}
    elif path == "/v1/responses":
        yield from ({"type": "response.output_text.delta", "delta": word} for word in words())
        yield {"type": "response.completed", "response": {"usage": RESPONSE_USAGE}}
    else:
        started = MESSAGE | {"usage": MESSAGE_USAGE | {"output_tokens": 1}}
        yield {"type": "message_start", "message": started}
        block = {"type": "text", "text": ""}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        for word in words():
            delta = {"type": "text_delta", "text": word}
            yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        usage = anthropic.types.MessageDeltaUsage(output_tokens=40).to_dict()
        yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
        yield {"type": "message_stop"}


class Model(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        go_on.release()
        self.begin("text/plain")

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not request.get("stream"):
            self.begin("application/json")
            self.wfile.write(json.dumps(WHOLE[self.path]).encode())
            return
        self.begin("text/event-stream")
        for event in events(self.path):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    print(f"listening on http://127.0.0.1:{server.server_port}")
    server.serve_forever()
