"""Small servers, each run as `stand_ins.py ROLE PORT [ARGUMENT...]`."""

import asyncio
import json
import selectors
import sys
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import suppress

CHUNK = 1 << 20


async def copy(source: StreamReader, sink: StreamWriter, delay: float = 0) -> None:
    later = asyncio.get_running_loop().call_later
    while data := await source.read(CHUNK):
        if delay:
            later(delay, sink.write, data)
        else:
            sink.write(data)
    sink.close()


async def relay(reader: StreamReader, writer: StreamWriter, port: str, delay_ms: str) -> None:
    """Puts the server on `port` a round trip of `delay_ms` away."""
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer, float(delay_ms) / 1e3))


async def echo(reader: StreamReader, writer: StreamWriter) -> None:
    """Accepts an upgrade and returns what it is sent. No proxy looks inside the frames."""
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
    await copy(reader, writer)


async def bulk(reader: StreamReader, writer: StreamWriter, chunks: str) -> None:
    """Slowly reads a body of `chunks` mebibytes, then sends one as fast as it is taken."""
    await reader.readuntil(b"\r\n\r\n")
    for _ in range(int(chunks)):
        await reader.readexactly(CHUNK)
        await asyncio.sleep(0.002)
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (int(chunks) * CHUNK))
    for _ in range(int(chunks)):
        writer.write(bytes(CHUNK))
        await writer.drain()


async def _request_body(reader: StreamReader) -> bytes:
    head = await reader.readuntil(b"\r\n\r\n")
    return await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))


async def model(reader: StreamReader, writer: StreamWriter) -> None:
    """Streams a request's `events`, `pause` seconds apart, and reports its `output` as usage."""

    def send(event: object) -> None:
        data = f"data: {json.dumps(event)}\n\n".encode()
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    while request := json.loads(await _request_body(reader)):
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for _ in range(request["events"]):
            send({"choices": [{"delta": {"content": "word "}}]})
            await asyncio.sleep(request.get("pause", 0))
        send({"usage": {"prompt_tokens": 0, "completion_tokens": request.get("output", 1)}})
        writer.write(b"0\r\n\r\n")


async def endless(reader: StreamReader, writer: StreamWriter) -> None:
    """Sends a body with no end, as fast as it is taken."""
    await _request_body(reader)
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (1 << 50))
    while True:
        writer.write(bytes(CHUNK))
        await writer.drain()


ROLES: dict[str, Callable[..., Awaitable[None]]] = {
    "relay": relay,
    "echo": echo,
    "bulk": bulk,
    "model": model,
    "endless": endless,
}


async def serve(role: str, port: str, *arguments: str) -> None:
    async def handle(reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            await ROLES[role](reader, writer, *arguments)

    server = await asyncio.start_server(handle, "127.0.0.1", int(port), limit=CHUNK, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    # epoll rounds timers up to whole milliseconds. select does not, but it stops at 1,024 files.
    selector = selectors.SelectSelector() if sys.argv[1] == "relay" else selectors.DefaultSelector()
    asyncio.SelectorEventLoop(selector).run_until_complete(serve(*sys.argv[1:]))
