"""The console on a pseudo-terminal, and its engine: launch, idling, and the time from a key to its echo."""

from __future__ import annotations

import json
import os
import select
import statistics
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import Process, Rig, Sample, memory_mib, write_plan
from scale import add_history

END_OF_FRAME = b"\x1b[?2026l"
KEYS = 500


@dataclass(frozen=True)
class Console:
    process: Process
    terminal: int
    launch_ms: float = 0

    def frame_with(self, text: str) -> None:
        seen = b""
        while END_OF_FRAME not in seen.partition(text.encode())[2]:
            seen += os.read(self.terminal, 1 << 16)

    def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while select.select([self.terminal], [], [], max(end - time.monotonic(), 0))[0]:
            os.read(self.terminal, 1 << 16)

    def press(self, keys: str) -> None:
        os.write(self.terminal, keys.encode())

    def echoes(self) -> list[float]:
        """The milliseconds from each of many keys to the frame that shows it."""
        delays = []
        for _ in range(KEYS):
            pressed = time.monotonic()
            self.press("Ж")
            self.frame_with("Ж")
            delays.append(1e3 * (time.monotonic() - pressed))
            self.press("\x7f")
            self.watch(0.03)
        return delays


def cpu_ms(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


def ask(rig: Rig, folder: Path, *words: str) -> bytes:
    return subprocess.check_output(rig.reyn(*words, "--json"), cwd=folder, env=rig.environment())


def engine_of(rig: Rig, folder: Path) -> int:
    return int(json.loads(ask(rig, folder, "status"))["pid"])


@contextmanager
def project(rig: Rig) -> Iterator[Path]:
    with rig.folder() as folder:
        try:
            yield folder
        finally:
            ask(rig, folder, "stop")


@contextmanager
def opened(rig: Rig, folder: Path) -> Iterator[Console]:
    terminal, line = os.openpty()
    termios.tcsetwinsize(line, (48, 160))
    started = time.monotonic()
    with subprocess.Popen(
        rig.reyn(),
        cwd=folder,
        env=rig.environment(),
        stdin=line,
        stdout=line,
        start_new_session=True,
    ) as process:
        try:
            Console(process, terminal).frame_with("Chat")
            yield Console(process, terminal, 1e3 * (time.monotonic() - started))
        finally:
            process.kill()
    os.close(terminal)
    os.close(line)


def idle(rig: Rig) -> Sample:
    """The console starts the engine."""
    with project(rig) as folder, opened(rig, folder) as console:
        pids = {"console": console.process.pid, "engine": engine_of(rig, folder)}
        # Helper threads end after ten seconds without work, and take their counts with them.
        console.watch(11)
        before = {name: cpu_ms(pid) for name, pid in pids.items()}
        console.watch(3)
        return {
            "launch_ms": console.launch_ms,
            **{f"{name}_mib": memory_mib(pid, "VmRSS") for name, pid in pids.items()},
            "together_mib": sum(memory_mib(pid, "Pss", "smaps_rollup") for pid in pids.values()),
            **{f"{name}_cpu_ms_in_3s": cpu_ms(pid) - before[name] for name, pid in pids.items()},
        }


def busy(rig: Rig) -> Sample:
    """One console starts the engine and the plan. A second attaches, and is typed into."""
    with project(rig) as folder:
        add_history(folder, 10_000, 1_000_000)
        # The first owner of a history with no state reads all of it, once.
        ask(rig, folder, "plan", "resume")
        write_plan(folder, "streaming:100")
        os.sync()
        rig.log()
        with opened(rig, folder) as first:
            first.press("/plan run plan.json\r")
            first.watch(2)
        streams = len(rig.log())
        with opened(rig, folder) as console:
            # A search loads the whole chat.
            console.press("\x12no such text")
            console.watch(1)
            console.press("\x1b[27u")
            cuts = statistics.quantiles(console.echoes(), n=100)
            return {
                "launch_ms": first.launch_ms,
                "attach_ms": console.launch_ms,
                "streams": streams,
                "still_running": json.loads(ask(rig, folder, "status"))["running"],
                "p50_ms": cuts[49],
                "p99_ms": cuts[98],
                "console_mib": memory_mib(console.process.pid, "VmRSS"),
                "engine_mib": memory_mib(engine_of(rig, folder), "VmRSS"),
            }
