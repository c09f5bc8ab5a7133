"""The processor time of work that is ten times as large, and the bytes written for some output."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from agent import Json, Script, call, is_summary, serving, start
from rig import Rig, Sample

Case = Callable[[Path, int, int], Script]
DONE = {"content": "done"}


def write_plan(folder: Path, steps: list[Json]) -> None:
    (folder / "plan.yaml").write_text(json.dumps({"goal": "Grow", "steps": steps}))


def allow(folder: Path, more: Json) -> None:
    own = json.loads((folder / "own.yaml").read_text())
    own["limits"] |= {"day_tokens": None}
    (folder / "own.yaml").write_text(json.dumps(own | more))


def delegated(folder: Path, _port: int, size: int) -> Script:
    (folder / ".reyn/agents/helper").mkdir(parents=True)
    (folder / ".reyn/agents/helper/profile.yaml").write_text("role: Helps")
    steps = [{"id": f"s{at}", "description": "Help", "agent": "helper"} for at in range(size)]
    write_plan(folder, steps)
    allow(folder, {})
    return lambda _: DONE


def failing_calls(folder: Path, replies: int, calls: int) -> Script:
    write_plan(folder, [{"id": "a", "description": "Try", "tools": ["list_dir"]}])
    allow(folder, {"plan": {"step_max_turns": replies + 1}})
    left = list(range(replies))

    def script(request: Json) -> Json:
        if is_summary(request) or not left:
            return DONE
        reply = left.pop()
        made = [call("nope", n=[reply, at])["tool_calls"][0] | {"index": at} for at in range(calls)]
        return {"tool_calls": made}

    return script


def brackets(folder: Path, _port: int, size: int) -> Script:
    (folder / "plan.yaml").write_text("steps: " + "[" * size)
    return lambda _: DONE


def page(folder: Path, port: int, size: int) -> Script:
    write_plan(folder, [{"id": "a", "description": "Fetch", "tools": ["web_fetch"]}])
    allow(folder, {"web": {"allow_hosts": [f"127.0.0.1:{port}"]}})
    replies = [DONE, call("web_fetch", url=f"http://127.0.0.1:{port}/nested/{size}")]
    return lambda _: replies.pop()


def stream(folder: Path, _port: int, size: int) -> Script:
    write_plan(folder, [{"id": "a", "description": "Talk"}])
    return lambda _: {"content": "word ", "times": size, "line_end": "\r"}


CASES: dict[str, tuple[Case, int, int]] = {
    "delegated": (delegated, 100, 0),
    "replies": (lambda folder, _, size: failing_calls(folder, size, 30), 250, 0),
    "calls": (lambda folder, _, size: failing_calls(folder, 1, size), 6000, 0),
    "brackets": (brackets, 5000, 2),
    "stream": (stream, 3000, 0),
    "page": (page, 5000, 0),
}


def seconds(bare: Rig, name: str, size: int) -> float:
    case, _, status = CASES[name]
    script: list[Script] = []
    with serving(bare, lambda request: script[0](request), keeps=False) as (rig, folder, _):
        script.append(case(folder, rig.port, size))
        _, ended, usage = os.wait4(start(rig, folder, "plan", "run", "plan.yaml").pid, 0)
        if os.waitstatus_to_exitcode(ended) != status:
            raise RuntimeError((folder / "output.txt").read_text()[-1000:])
        return usage.ru_utime + usage.ru_stime


def tenfold(rig: Rig, name: str) -> Sample:
    small, large = (seconds(rig, name, CASES[name][1] * times) for times in (1, 10))
    return {"small_s": small, "large_s": large, "times": large / small}


def written(bare: Rig) -> Sample:
    """A chain of 20 steps that each take 1 s, and give 8 KiB. Requests and output are left out."""

    def script(_: Json) -> Json:
        time.sleep(1)
        return {"content": os.urandom(4096).hex()}

    with serving(bare, script) as (rig, folder, requests):
        steps: list[Json] = [
            {"id": f"s{at}", "description": "Write", "depends_on": [f"s{at - 1}"] if at else []}
            for at in range(20)
        ]
        write_plan(folder, steps)
        process = start(rig, folder, "plan", "run", "plan.yaml")
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        counts = Path(f"/proc/{process.pid}/io").read_text()
        if process.wait():
            raise RuntimeError((folder / "output.txt").read_text()[-1000:])
        asked = sum(len(json.dumps(request)) for request in requests)
        stored = int(counts.partition("wchar:")[2].split()[0]) - asked
        return {"for_each_byte": (stored - (folder / "output.txt").stat().st_size) / (20 * 8192)}
