"""What a capable model is asked, counted from its own side. Nothing here is timed."""

from __future__ import annotations

import json
import os
import random
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import Any

from rig import Rig, Sample

Json = dict[str, Any]
Script = Callable[[Json], Json]
CONTEXT = 32_000
CALLS = 150


def prompt(request: Json) -> str:
    """In the order in which providers cache it."""
    return json.dumps(request.get("tools")) + "".join(map(json.dumps, request["messages"]))


def call(name: str, **arguments: object) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"c{time.monotonic_ns()}", "function": function}]}


def is_label(request: Json) -> bool:
    return "response_format" in request


def is_summary(request: Json) -> bool:
    return "Messages to summarise:" in request["messages"][-1]["content"]


@contextmanager
def serving(rig: Rig, script: Script, keeps: bool = True) -> Iterator[tuple[Rig, Path, list[Json]]]:
    """A project, and a model that counts four bytes to a token. Where it keeps its requests, it
    refuses too many."""
    requests: list[Json] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.extend([request] * keeps)
            tokens = len(prompt(request)) // 4
            if keeps and tokens > CONTEXT:
                return self.send_error(418)
            label: Json = {"content": '{"intent": "task", "confidence": 1}'}
            delta = label if is_label(request) else script(request)
            usage = {"prompt_tokens": tokens, "completion_tokens": 50}
            chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            earlier = [json.dumps({"choices": [{"delta": delta}]})] * (delta.get("times", 1) - 1)
            end = delta.get("line_end", "\n") * 2
            events = [*earlier, json.dumps(chunk), "[DONE]"]
            self.wfile.write("".join(f"data: {event}{end}" for event in events).encode())

        def do_GET(self) -> None:
            if not self.path.startswith("/nested/"):
                return self.send_error(404)
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(b"<div>" * int(self.path.removeprefix("/nested/")) + b"deep")

        def log_message(self, *_: object, **__: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, *_: object, **__: object) -> None:
            """A client that is killed breaks its connection."""

    with Server(("127.0.0.1", 0), Handler) as server, rig.folder() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"models": {"standard": {"context": CONTEXT}}, "limits": {"plan_tokens": None}}
        (folder / "own.yaml").write_text(json.dumps(settings))
        yield replace(rig, port=server.server_port), folder, requests
        server.shutdown()


def start(rig: Rig, folder: Path, *words: str) -> subprocess.Popen[bytes]:
    return rig.start(rig.reyn("--config", "own.yaml", *words), folder)


def run(rig: Rig, folder: Path, *words: str) -> None:
    if start(rig, folder, *words).wait():
        raise RuntimeError((folder / "output.txt").read_text()[-2000:])


def before_work(bare: Rig) -> Sample:
    def script(request: Json) -> Json:
        last = request["messages"][-1]["content"]
        if last.endswith("a plan"):
            return call("plan", goal="G", steps=[{"id": "a", "description": "first step"}])
        return call("list_dir") if last.endswith("a task") else {"content": "done"}

    with serving(bare, script) as (rig, folder, requests):
        run(rig, folder, "run", "a task")
        task = next(at for at, request in enumerate(requests) if "tools" in request)
        requests.clear()
        run(rig, folder, "run", "a plan")
        plan = next(at for at, request in enumerate(requests) if "Your step:" in prompt(request))
    return {"before_a_task": task, "before_a_step": plan}


def repeated(requests: list[Json]) -> list[float]:
    """For each prompt, the share of it that the next one begins with."""
    prompts = [prompt(r) for r in requests if not is_label(r) and not is_summary(r)]
    return [len(os.path.commonprefix(pair)) / len(pair[0]) for pair in pairwise(prompts)]


def prefix(bare: Rig) -> Sample:
    """Each of 30 turns is a new process, with a new file, memory, rule and branch."""

    def script(request: Json) -> Json:
        has_read = request["messages"][-1]["role"] == "tool"
        return {"content": "done"} if has_read else call("read_file", path="AGENTS.md")

    with serving(bare, script) as (rig, folder, requests):
        (folder / ".git").mkdir()
        for turn in range(30):
            (folder / f"file{turn}").write_text("")
            (folder / "AGENTS.md").write_text(f"Rule {turn}")
            (folder / ".git/HEAD").write_text(f"ref: refs/heads/b{turn}")
            run(rig, folder, "memory", "new", f"fact{turn}", f"Fact {turn}")
            run(rig, folder, "run", f"turn {turn}")
    return {"least_repeated_percent": 100 * min(repeated(requests))}


def long_step(bare: Rig, kills: bool) -> Sample:
    """Reads 150 files of 4 KB in turn, knowing how far it has got only from its prompt."""
    chance, running = random.Random(1), list[subprocess.Popen[bytes]]()
    killed = {"kills": 0.0, "kills_in_a_compaction": 0.0}

    def script(request: Json) -> Json:
        done = max(map(int, re.findall(r"page-(\d+);", prompt(request))), default=0)
        if kills and chance.random() < (0.7 if is_summary(request) else 0.4):
            killed["kills_in_a_compaction"] += is_summary(request)
            threading.Timer(chance.random() * 0.02, running[-1].kill).start()
        if is_summary(request):
            return {"content": f"Read up to page-{done};"}
        thought = {"content": "thought " * 100}
        return thought | call("read_file", path=f"{done + 1}.txt") if done < CALLS else thought

    with serving(bare, script) as (rig, folder, requests):
        for page in range(1, CALLS + 1):
            (folder / f"{page}.txt").write_text("some words\n" * 360 + f"page-{page};")
        step = {"id": "a", "description": "Read on", "tools": ["read_file"]}
        (folder / "plan.json").write_text(json.dumps({"goal": "Read", "steps": [step]}))
        running.append(start(rig, folder, "plan", "run", "plan.json"))
        while running[-1].wait() < 0:
            killed["kills"] += 1
            running.append(start(rig, folder, "plan", "resume"))
        lines = (folder / ".reyn/agents/default/events.jsonl").read_text().splitlines()
    events = [json.loads(line) for line in lines]
    kinds = [event["kind"] for event in events]
    compactions = kinds.count("prompt_compacted")
    summaries = sum(event.get("purpose") == "summary" for event in events)
    if "plan_completed" not in kinds:
        raise RuntimeError("the step did not finish")
    return killed | {
        "tool_calls": kinds.count("tool_completed"),
        "replies": kinds.count("llm_called") - summaries,
        "summaries": summaries,
        "compactions": compactions,
        "rewritten_prompts": sum(share < 1 for share in repeated(requests)),
    }
