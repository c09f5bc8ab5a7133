"""Start-up beside MCP servers, one of which never answers."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from console import ask, opened, project
from rig import HERE, Rig, Sample


@contextmanager
def beside(rig: Rig, count: int, are_known: bool) -> Iterator[Path]:
    """A project that has been used once: with the servers if they are known, and else without."""
    healthy = {"command": sys.executable, "args": [str(HERE / "mcp_server.py")]}
    silent = {"command": "sleep", "args": ["600"]}
    servers = {f"s{at}": healthy if at else silent for at in range(count)}
    with project(rig) as folder:
        file = folder / ".mcp.json"
        file.write_text(json.dumps({"mcpServers": servers if are_known else {}}))
        ask(rig, folder, "--trust", "run", "hello")
        file.write_text(json.dumps({"mcpServers": servers}))
        ask(rig, folder, "--trust", "events")
        yield folder


def start_up(rig: Rig, count: int, are_known: bool) -> Sample:
    """The time to a greeting's first model call, and to the console's first frame."""
    with beside(rig, count, are_known) as folder:
        rig.log()
        started = time.monotonic()
        ask(rig, folder, "run", "hello")
        greeting_ms = 1e3 * (rig.log()[0][1] - started)
    with beside(rig, count, are_known) as folder, opened(rig, folder) as console:
        return {"greeting_ms": greeting_ms, "console_ms": console.launch_ms}
