"""reyn alone, with a long past or much work at once."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from rig import Rig, Sample, peak_mib

AGENT = ".reyn/agents/default"


def add_history(folder: Path, messages: int, events: int) -> None:
    """Writes both files as reyn does. Without `state/`, reyn goes on from their end."""
    (folder / AGENT).mkdir(parents=True)
    stamp = '"ts":"2026-01-05T10:00:00Z"'
    with (folder / AGENT / "history.jsonl").open("w") as history:
        for seq in range(1, messages + 1):
            role, text = (
                ("agent", "user")[seq % 2],
                json.dumps(f"Message **{seq}**. " + "Some words. " * 80),
            )
            history.write(f'{{"seq":{seq},{stamp},"role":"{role}","text":{text}}}\n')
    with (folder / AGENT / "events.jsonl").open("w") as log:
        for seq in range(1, events + 1):
            log.write(
                f'{{"seq":{seq},{stamp},"kind":"notice","text":"event {seq}","agent":"default"}}\n'
            )


def with_history(rig: Rig, turns: int) -> Sample:
    with rig.folder() as folder:
        add_history(folder, 2 * turns, 6 * turns)
        rig.time(rig.reyn("run", "hello"), folder)
        turn = rig.time(rig.reyn("run", "hello"), folder)
        chain = rig.time(rig.command("reyn", folder, "chain:200:16"), folder)
        return {
            "start_ms": chain["start_ms"],
            "step_ms": chain["step_ms"],
            "turn_ms": turn["start_ms"] + turn["span_ms"],
        }


def with_finished_plans(rig: Rig, count: int) -> Sample:
    with rig.folder() as folder:
        rig.time(rig.command("reyn", folder, "chain:5:4096"), folder)
        (plan,) = (folder / AGENT / "state/plans").iterdir()
        for at in range(count - 1):
            snapshot = shutil.copytree(plan, plan.with_name(f"p{at}")) / "snapshot.json"
            snapshot.write_text(snapshot.read_text().replace(f'"{plan.name}"', f'"p{at}"'))
        # Otherwise reyn's first sync would wait for these copies. A virtual disk is still busy
        # with them when `sync` returns.
        os.sync()
        with (folder / "settled").open("w") as marker:
            os.fsync(marker.fileno())
        return rig.time(rig.command("reyn", folder, "chain:200:16"), folder)


def in_flight(rig: Rig) -> Sample:
    """100 shells give the first one a plan of 10 steps each. No step ends before all have begun."""
    latency = 10
    with rig.folder() as folder:
        command = rig.command("reyn", folder, f"wide:10:{latency}")
        rig.log()
        owner = rig.start(command, folder)
        times: list[float] = []
        while not times:
            times = [at for _, at in rig.log()]
        guests = [rig.start(command, folder) for _ in range(99)]
        peak = peak_mib(owner)
        times += [at for _, at in rig.log()]
        completed = 1 + sum(guest.wait() == 0 for guest in guests)
        return {
            "at_once": sum(at < times[0] + latency for at in times),
            "completed": completed,
            "peak_mib": peak,
        }


def ceiling(rig: Rig, width: int) -> Sample:
    with rig.folder() as folder:
        command = [*rig.command("reyn", folder, f"wide:{width}:1"), "--trust"]
        # So many calls in flight could pass the default limits, which would hold some back. And
        # the last step has to take in every result.
        with (folder / "reyn.yaml").open("a") as settings:
            settings.write("\nlimits: {plan_tokens: null, day_tokens: null}")
            settings.write("\nmodels: {standard: {context: 1000000}}")
        rig.log()
        peak = peak_mib(rig.start(command, folder))
        times = [at for _, at in rig.log()]
        return {"span_ms": 1e3 * (times[-1] - times[0]), "peak_mib": peak}
