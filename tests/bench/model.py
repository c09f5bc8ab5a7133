"""A loopback model that costs as little as it can, and notes when each request came.

It streams when asked to. `GET /log` gives the notes and clears them.
"""

from __future__ import annotations

import asyncio
import base64
import json
import os
import re
import resource
import time

DIRECTIVE = re.compile(rb"@@(\w+),([\d.]+),(\d+),(\d+)@@")
CHITCHAT = json.dumps({"intent": "chitchat", "confidence": 1})
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
LOG: list[tuple[str, float]] = []


def whole(document: object) -> bytes:
    body = json.dumps(document).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


LAST = json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE})
END = chunk(LAST) + chunk("[DONE]") + b"0\r\n\r\n"


async def answer(body: bytes, writer: asyncio.StreamWriter) -> None:
    name, latency, size, chunks = (DIRECTIVE.findall(body) or [(b"chat", 0, 16, 1)])[-1]
    LOG.append((name.decode(), time.monotonic()))
    for at in range(int(chunks)):
        if float(latency):
            await asyncio.sleep(float(latency))
        text = base64.b64encode(os.urandom(int(size))).decode()[: int(size) - 1] + " "
        message = {"role": "assistant", "content": CHITCHAT if b'"classify"' in body else text}
        if b'"stream":true' not in body:
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            writer.write(
                whole({"id": "1", "created": 0, "model": "m", "choices": [choice], "usage": USAGE})
            )
            return
        delta = chunk(json.dumps({"choices": [{"index": 0, "delta": message}]}))
        writer.write(STREAM * (at == 0) + delta + END * (at + 1 == int(chunks)))
        await writer.drain()


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            if head.startswith(b"get /log"):
                writer.write(whole(LOG))
                LOG.clear()
            elif head.startswith(b"get"):
                writer.write(whole({}))
            else:
                length = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
                await answer(await reader.readexactly(length), writer)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
