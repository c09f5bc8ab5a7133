"""The console on a pseudo-terminal: launch, idling, and the time from a key to its echo."""

from __future__ import annotations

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

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


@contextmanager
def opened(rig: Rig, folder: Path) -> Iterator[Console]:
    terminal, line = os.openpty()
    termios.tcsetwinsize(line, (48, 160))
    with subprocess.Popen(
        rig.reyn(),
        cwd=folder,
        env=rig.environment(),
        stdin=line,
        stdout=line,
        start_new_session=True,
    ) as process:
        try:
            console = Console(process, terminal)
            console.frame_with("Chat")
            yield console
        finally:
            process.kill()
    os.close(terminal)
    os.close(line)


def idle(rig: Rig) -> Sample:
    with rig.folder() as folder:
        started = time.monotonic()
        with opened(rig, folder) as console:
            launch = 1e3 * (time.monotonic() - started)
            # Helper threads end after ten seconds without work, and take their counts with them.
            console.watch(11)
            before = console.cpu_ms()
            console.watch(3)
            return {
                "launch_ms": launch,
                "rss_mib": memory_mib(console.process, "VmRSS"),
                "cpu_ms_in_3s": console.cpu_ms() - before,
            }


def busy(rig: Rig) -> Sample:
    with rig.folder() as folder:
        add_history(folder, 10_000, 1_000_000)
        write_plan(folder, "streaming:100")
        os.sync()
        started = time.monotonic()
        with opened(rig, folder) as console:
            launch = 1e3 * (time.monotonic() - started)
            # A search loads the whole chat.
            console.press("\x12no such text")
            console.watch(1)
            rig.log()
            console.press("\x1b[27u/plan run plan.json\r")
            console.watch(2)
            streams, delays = len(rig.log()), []
            for _ in range(KEYS):
                pressed = time.monotonic()
                console.press("Ж")
                console.frame_with("Ж")
                delays.append(1e3 * (time.monotonic() - pressed))
                console.press("\x7f")
                console.watch(0.03)
            cuts = statistics.quantiles(delays, n=100)
            memory = memory_mib(console.process, "VmRSS")
            return {
                "launch_ms": launch,
                "streams": streams,
                "p50_ms": cuts[49],
                "p99_ms": cuts[98],
                "rss_mib": memory,
            }
