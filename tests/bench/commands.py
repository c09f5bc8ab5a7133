"""What confinement adds to the start of a command."""

from __future__ import annotations

import json
import statistics
from itertools import pairwise

from changes import command, moment
from rig import Rig, Sample

COMMANDS = 200


def one_at_a_time(rig: Rig, permission: str) -> Sample:
    """For commands that only tell the time, in a git repository: from an item's start to its
    command's, and to the next item's."""
    step = {"id": "a", "for_each": list(range(COMMANDS)), "run": "echo $EPOCHREALTIME"}
    plan = {"goal": "Start", "steps": [step | {"parallel": 1}]}
    with rig.folder() as folder:
        command(rig, folder, ["git", "init", "--quiet"])
        (folder / "reyn.yaml").write_text(f"permissions: {{shell: {permission}}}")
        (folder / "plan.json").write_text(json.dumps(plan))
        printed = command(rig, folder, rig.reyn("--trust", "--json", "plan", "run", "plan.json"))
        events = [event for event in map(json.loads, printed.splitlines()) if "item" in event]
        began = [moment(event) for event in events if event["kind"] == "plan_step_started"]
        ran = [1e3 * float(it["output"]) for it in events if it["kind"] == "plan_step_completed"]
        return {
            "start_ms": statistics.median(b - a for a, b in zip(began, ran, strict=True)),
            "whole_ms": statistics.median(b - a for a, b in pairwise(began)),
        }
