"""One step over many items: model calls, commands, a restart, and typing beside them."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import console
from rig import HERE, Rig, Sample, peak_mib
from workload import AT_ONCE, Step

COMMAND = 'echo "$ITEM"'
SLOTS = os.cpu_count() or 1


def write_plan(folder: Path, count: int, keys: dict[str, object]) -> None:
    step = {"id": "each", "for_each": f"range({count})", **keys}
    (folder / "plan.json").write_text(json.dumps({"goal": "items", "steps": [step]}))


def calls(rig: Rig, folder: Path, count: int, latency: float) -> list[str]:
    description = Step("i{{ item }}", latency).directive()
    write_plan(folder, count, {"description": description, "parallel": AT_ONCE})
    return rig.reyn("plan", "run", "plan.json")


def fan_out(runner: str, rig: Rig, count: int, latency: float) -> Sample:
    with rig.folder() as folder:
        peer = [sys.executable, str(HERE / "run_items.py"), str(rig.port)]
        command = (
            calls(rig, folder, count, latency)
            if runner == "reyn"
            else [*peer, f"wide:{count}:{latency}", runner]
        )
        rig.log()
        peak = peak_mib(rig.start(command, folder))
        times = [at for _, at in rig.log()]
        span = times[-1] - times[0] + latency
        return {"span_s": span, "item_ms": 1e3 * span / count, "peak_mib": peak}


def restart(rig: Rig, count: int) -> Sample:
    """Killed with nine tenths done."""
    with rig.folder() as folder:
        rig.log()
        with rig.start(calls(rig, folder, count, 0), folder) as process:
            done = 0
            while process.poll() is None and done < count * 0.9:
                time.sleep(0.05)
                done += len(rig.log())
            process.kill()
        time.sleep(0.2)
        return {"start_ms": rig.time(rig.reyn("plan", "resume"), folder)["start_ms"]}


def commands(rig: Rig, count: int) -> Sample:
    with rig.folder() as folder:
        write_plan(folder, count, {"run": COMMAND})
        (folder / "reyn.yaml").write_text("permissions: {shell: allow}")
        started = time.monotonic()
        peak_mib(rig.start(rig.reyn("--trust", "plan", "run", "plan.json"), folder))
        between = time.monotonic()
        subprocess.run(
            ["xargs", "-P", str(SLOTS), "-I{}", "env", "ITEM={}", "bash", "-c", COMMAND],
            input="\n".join(map(str, range(count))).encode(),
            stdout=subprocess.DEVNULL,
            env=rig.environment(),
            check=True,
        )
        return {"reyn_s": between - started, "xargs_s": time.monotonic() - between}


def unfolded(rig: Rig, count: int) -> Sample:
    with console.project(rig) as folder, console.opened(rig, folder) as opened:
        calls(rig, folder, count, 0.5)
        opened.press("/plan run plan.json\r")
        opened.frame_with("left")
        opened.press("\tjl\x1b[Z")
        opened.frame_with("more")
        cuts = statistics.quantiles(opened.echoes(), n=100)
        return {"p50_ms": cuts[49], "p99_ms": cuts[98]}
