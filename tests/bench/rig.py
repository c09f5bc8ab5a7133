"""Starts runners in folders of their own, and times them from the model's side."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import workload

HERE = Path(__file__).resolve().parent
Sample = dict[str, float]
Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Rig:
    binary: Path
    port: int
    scratch: Path

    def log(self) -> list[tuple[str, float]]:
        """Each request since the last call: its step, and when it came."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/log") as response:
            return [(name, at) for name, at in json.load(response)]

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            Path(name, "reyn.yaml").write_text("plan: {max_parallel_steps: 10000}")
            yield Path(name)

    def environment(self) -> dict[str, str]:
        return {"PATH": os.defpath, "HOME": str(self.scratch), "TERM": "xterm", "DO_NOT_TRACK": "1"}

    def reyn(self, *words: str) -> list[str]:
        return [
            str(self.binary),
            "--api-base",
            f"http://127.0.0.1:{self.port}/v1",
            "--model",
            "m",
            *words,
        ]

    def command(self, runner: str, folder: Path, plan: str, mode: str = "fresh") -> list[str]:
        if runner != "reyn":
            return [sys.executable, str(HERE / f"run_{runner}.py"), str(self.port), plan, mode]
        write_plan(folder, plan)
        return (
            self.reyn("plan", "run", "plan.json")
            if mode == "fresh"
            else self.reyn("plan", "resume")
        )

    def start(self, command: list[str], folder: Path) -> Process:
        with (folder / "output.txt").open("ab") as output:
            return subprocess.Popen(
                command, cwd=folder, env=self.environment(), stdout=output, stderr=output
            )

    def time(self, command: list[str], folder: Path) -> Sample:
        self.log()
        started = time.monotonic()
        if self.start(command, folder).wait():
            raise RuntimeError(f"{command} failed:\n{(folder / 'output.txt').read_text()[-2000:]}")
        times = [at for _, at in self.log()]
        span = 1e3 * (times[-1] - times[0])
        return {
            "start_ms": 1e3 * (times[0] - started),
            "span_ms": span,
            "step_ms": span / (len(times) - 1),
        }

    def run(self, runner: str, plan: str) -> Sample:
        with self.folder() as folder:
            sample = self.time(self.command(runner, folder, plan), folder)
            stored = [*folder.glob("state.*"), *folder.glob(".reyn/**/*")]
            return sample | {
                "disk_mb": sum(file.stat().st_size for file in stored if file.is_file()) / 1e6
            }


def write_plan(folder: Path, name: str) -> None:
    plan = workload.build(name)
    edges = [
        (step, branch[max(at - 1, 0) : at])
        for branch in plan.branches
        for at, step in enumerate(branch)
    ]
    edges.append((plan.join, [branch[-1] for branch in plan.branches]))
    steps = [
        {"id": step.name, "description": step.directive(), "depends_on": [on.name for on in after]}
        for step, after in edges
    ]
    (folder / "plan.json").write_text(json.dumps({"goal": name, "steps": steps}))


def memory_mib(pid: int, field: str, file: str = "status") -> float:
    """0 once the process has ended."""
    status = Path(f"/proc/{pid}/{file}").read_text()
    return int((status.partition(f"{field}:")[2].split() or ["0"])[0]) / 1024


def peak_mib(process: Process) -> float:
    """Waits for the end. The figure that `wait4` gives would include this process's own size."""
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, memory_mib(process.pid, "VmHWM"))
        time.sleep(0.002)
    if process.returncode:
        raise RuntimeError(f"{process.args!r} failed")
    return peak
