"""A model that speaks all three APIs, in events that the official packages accept."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from official import EVENTS

Json = dict[str, Any]
INPUT, CACHED, OUTPUT = 1000, 900, 50
THOUGHT = "I should look."


@dataclass
class Answer:
    text: list[str]
    calls: list[tuple[str, Json]] = field(default_factory=list)


class Scripted(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[tuple[str, Json]] = []
        # What a step reads, all at once, and the errors that come before any answer.
        self.paths: list[str] = []
        self.errors: list[tuple[int, Json]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, body: Json) -> Answer:
        text, tools = json.dumps(body), json.dumps(body.get("tools"))
        has_results = any(f'"{it}"' in text for it in ["tool_call_id", "call_id", "tool_use_id"])
        if "capital of France" in text:
            return Answer(['{"city": ', '"Paris"}'])
        if has_results or not body.get("tools"):
            return Answer(["All ", "done ", "😀"])
        if "get_weather" in tools:
            return Answer([], [("get_weather", {"city": "Paris"})])
        return Answer(["Let me ", "read."], [("read_file", {"path": it}) for it in self.paths])


class Handler(BaseHTTPRequestHandler):
    server: Scripted

    def do_POST(self) -> None:
        api = self.path.split("?")[0].rsplit("/", 1)[1].replace("completions", "chat")
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((api, body))
        if self.server.errors:
            status, error = self.server.errors.pop(0)
            self.reply(status, "application/json", json.dumps({"type": "error", "error": error}))
            return
        stream = ""
        speak = {"chat": chat, "responses": responses, "messages": messages}[api]
        for event in speak(self.server.answer(body)):
            EVENTS[api].validate_python(event)
            name = f"event: {event['type']}\n" if "type" in event else ""
            stream += f"{name}data: {json.dumps(event)}\n\n"
        self.reply(200, "text/event-stream", stream + "data: [DONE]\n\n" * (api == "chat"))

    def reply(self, status: int, kind: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def halves(arguments: Json) -> list[str]:
    text = json.dumps(arguments)
    return [text[:5], text[5:]]


def chat(answer: Answer) -> Iterator[Json]:
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    deltas: list[Json] = [{"role": "assistant"}, *({"content": it} for it in answer.text)]
    for index, (name, arguments) in enumerate(answer.calls):
        start: Json = {"id": f"call_{index}", "type": "function", "function": {"name": name}}
        rest: list[Json] = [{"function": {"arguments": piece}} for piece in halves(arguments)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in [start, *rest]]
    yield from (chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    reason = "tool_calls" if answer.calls else "stop"
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    usage = {
        "prompt_tokens": INPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
    }
    yield chunk | {"choices": [], "usage": usage}


def responses(answer: Answer) -> Iterator[Json]:
    summary = [{"type": "summary_text", "text": THOUGHT}]
    content = [{"type": "output_text", "text": "".join(answer.text), "annotations": []}]
    message = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    items: list[Json] = [
        {"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": "sealed"},
        {"id": "msg_1", "phase": "commentary" if answer.calls else "final_answer", **message},
    ]
    for index, (name, arguments) in enumerate(answer.calls):
        call = {"call_id": f"call_{index}", "name": name, "arguments": json.dumps(arguments)}
        items.append({"id": f"fc_{index}", "type": "function_call", **call})
    for index, item in enumerate(items):
        place = {"output_index": index, "sequence_number": 0}
        yield {"type": "response.output_item.added", "item": item | {"content": []}, **place}
        for piece in answer.text if item["type"] == "message" else []:
            delta = {"item_id": "msg_1", "content_index": 0, "delta": piece, "logprobs": []}
            yield {"type": "response.output_text.delta", **delta, **place}
        yield {"type": "response.output_item.done", "item": item, **place}
    usage = {
        "input_tokens": INPUT,
        "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT + OUTPUT,
    }
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response |= {"status": "completed", "output": items, "usage": usage}
    yield {"type": "response.completed", "response": response, "sequence_number": 0}


def messages(answer: Answer) -> Iterator[Json]:
    usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    thinking = [
        {"type": "thinking_delta", "thinking": THOUGHT},
        {"type": "signature_delta", "signature": "sealed"},
    ]
    blocks: list[tuple[Json, list[dict[str, str]]]] = [
        ({"type": "thinking", "thinking": "", "signature": ""}, thinking),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": it} for it in answer.text]),
    ]
    for index, (name, arguments) in enumerate(answer.calls):
        pieces = [{"type": "input_json_delta", "partial_json": it} for it in halves(arguments)]
        call: Json = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
        blocks.append((call, pieces))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": "tool_use" if answer.calls else "end_turn"}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": OUTPUT}}
    yield {"type": "message_stop"}
