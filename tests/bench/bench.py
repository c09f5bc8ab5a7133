"""Runs reyn beside a bare floor, LangGraph and DBOS. docs/performance.md explains the figures."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import agent
import changes
import commands
import console
import growing_files
import growth
import items
import masking
import scale
import servers
from rig import HERE, Rig, Sample, peak_mib
from workload import UNEVEN_SECONDS

PEERS = ["langgraph", "dbos"]
RUNNERS = ["floor", "reyn", *PEERS]
Cases = dict[str, Callable[[Rig], Sample]]


def only(keys: str, runner: str, plan: str, rig: Rig) -> Sample:
    return {key: value for key, value in rig.run(runner, plan).items() if key in keys.split()}


def uneven(runner: str, rig: Rig) -> Sample:
    return {"of_critical_path": rig.run(runner, "uneven")["span_ms"] / 1e3 / UNEVEN_SECONDS}


def memory(runner: str, rig: Rig) -> Sample:
    with rig.folder() as folder:
        return {
            "peak_mib": peak_mib(rig.start(rig.command(runner, folder, "chain:200:16"), folder))
        }


def restart(runner: str, rig: Rig) -> Sample:
    """Killed in the step after 190 others of 4 KiB each."""
    with rig.folder() as folder:
        rig.log()
        with rig.start(rig.command(runner, folder, "stalling"), folder) as process:
            while process.poll() is None and "stall" not in dict(rig.log()):
                time.sleep(0.02)
            process.kill()
        return {
            "start_ms": rig.time(rig.command(runner, folder, "stalling", "resume"), folder)[
                "start_ms"
            ]
        }


SUITES: dict[str, Cases] = {
    "chain": {r: partial(only, "start_ms step_ms", r, "chain:200:16") for r in RUNNERS},
    "uneven": {r: partial(uneven, r) for r in RUNNERS},
    "wide": {r: partial(only, "span_ms", r, "wide:100:0.2") for r in RUNNERS},
    "restart": {r: partial(restart, r) for r in ["reyn", *PEERS]},
    "memory": {r: partial(memory, r) for r in RUNNERS},
    "disk": {
        f"{r} {n}": partial(only, "disk_mb", r, f"chain:{n}:4096")
        for r in RUNNERS
        for n in (20, 200)
    },
    "scale": {
        **{
            f"{n} steps": partial(only, "start_ms step_ms", "reyn", f"chain:{n}:16")
            for n in (200, 2000)
        },
        **{f"{n} turns": partial(scale.with_history, turns=n) for n in (100, 1000, 10_000)},
        **{f"{n} plans": partial(scale.with_finished_plans, count=n) for n in (100, 1000)},
    },
    "growth": {
        **{name: partial(growth.tenfold, name=name) for name in growth.CASES},
        "written": growth.written,
    },
    "flight": {"100 plans": scale.in_flight},
    "ceiling": {f"{n} wide": partial(scale.ceiling, width=n) for n in (1000, 5000, 9999)},
    "items": {
        **{r: partial(items.fan_out, r, count=10_000, latency=0.1) for r in RUNNERS},
        **{
            f"{n} at no delay": partial(items.fan_out, "reyn", count=n, latency=0)
            for n in (10_000, 100_000)
        },
        "restart": partial(items.restart, count=100_000),
        "commands": partial(items.commands, count=2000),
        "unfolded": partial(items.unfolded, count=100_000),
    },
    "agent": {
        "calls": agent.before_work,
        "prefix": agent.prefix,
        "long step": partial(agent.long_step, kills=False),
        "killed": partial(agent.long_step, kills=True),
    },
    "changes": {
        "20000 files": changes.large,
        "isolated": changes.isolated,
        "short": partial(changes.short, script="true"),
        "short writes": partial(changes.short, script='echo "$ITEM" > out'),
        "making files": partial(growing_files.making, isolate=False),
        "making in copies": partial(growing_files.making, isolate=True),
        "appending": growing_files.appending,
        "3000 refs": growing_files.with_refs,
    },
    "masking": {"32 MiB": masking.large_output},
    "console": {"idle": console.idle, "busy": console.busy},
    "sandbox": {p: partial(commands.one_at_a_time, permission=p) for p in ("allow", "sandboxed")},
    "mcp": {
        "none": partial(servers.start_up, count=0, are_known=False),
        "20 known": partial(servers.start_up, count=20, are_known=True),
        "20 new": partial(servers.start_up, count=20, are_known=False),
    },
}


def report(rig: Rig, suite: str, runs: int, match: str) -> None:
    cases = {
        name: case
        for name, case in SUITES[suite].items()
        if any(word in name for word in match.split(","))
    }
    # In rounds, so that noise falls on all cases alike.
    rounds = [{name: case(rig) for name, case in cases.items()} for _ in range(runs)]
    for name in cases:
        columns = {key: [samples[name][key] for samples in rounds] for key in rounds[0][name]}
        figures = (
            f"{key} {statistics.median(v):.4g} ({min(v):.4g} to {max(v):.4g})"
            for key, v in columns.items()
        )
        print(f"{suite:8} {name:14}", "  ".join(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)}")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--match", default="", help="only cases with one of these comma-separated words"
    )
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    # Beside the binary, because the temporary folder may be in memory, where a sync costs nothing.
    with (
        tempfile.TemporaryDirectory(dir=binary.parent) as scratch,
        subprocess.Popen([sys.executable, HERE / "model.py"], stdout=subprocess.PIPE) as model,
    ):
        try:
            assert model.stdout
            # Nothing but the loopback model is to be reached.
            Path(scratch, ".reyn").mkdir()
            Path(scratch, ".reyn/config.yaml").write_text("catalogue: {url: null}")
            rig = Rig(binary, int(model.stdout.readline()), Path(scratch))
            for suite in arguments.suites or SUITES:
                report(rig, suite, arguments.runs, arguments.match)
        finally:
            model.kill()


if __name__ == "__main__":
    main()
