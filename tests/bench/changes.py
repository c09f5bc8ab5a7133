"""What it costs to record the changes of commands."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from rig import Rig, Sample

FILES = 20_000
COMMANDS = 20


def fill(folder: Path, files: int) -> int:
    """Gives the bytes written. Files are distinct, of about 2 KiB, and 20 to a folder."""
    size = 0
    for at in range(files):
        file = folder / f"src/p{at // 1000}/m{at // 20}/f{at}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        size += file.write_text("".join(f"value_{at}_{line} = {line}\n" for line in range(100)))
    (folder / ".gitignore").write_text("*.pyc\n__pycache__/\nbuild/\n/output.txt\n")
    return size


def command(rig: Rig, folder: Path, words: list[str]) -> bytes:
    done = subprocess.run(words, cwd=folder, env=rig.environment(), capture_output=True, check=True)
    return done.stdout


def moments(rig: Rig, folder: Path, steps: list[dict[str, object]], tracks: bool) -> list[float]:
    """In ms: when the plan started, and when each command ended."""
    limit = "" if tracks else "undo: {max_files: 0}"
    settings = f"permissions: {{shell: allow}}\nrunners: {{local: {{slots: 2}}}}\n{limit}"
    (folder / "reyn.yaml").write_text(settings)
    (folder / "plan.json").write_text(json.dumps({"goal": "Run commands", "steps": steps}))
    printed = command(rig, folder, rig.reyn("--trust", "--json", "plan", "run", "plan.json"))
    events = [json.loads(line) for line in printed.splitlines()]
    if any(event["kind"] == "notice" for event in events) == tracks:
        raise RuntimeError(f"tracking was meant to be {'on' if tracks else 'off'}")
    wanted = (event for event in events if event["kind"] in ("plan_started", "tool_completed"))
    return [moment(event) for event in wanted]


def moment(event: dict[str, str]) -> float:
    return 1e3 * datetime.fromisoformat(event["ts"]).timestamp()


def stored(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob(".reyn/changes/*"))


def repository(rig: Rig, folder: Path) -> int:
    """Gives the bytes of its files."""
    size = fill(folder, FILES)
    # git reads again any file that is as young as its index.
    time.sleep(1.1)
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@b", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "."], ["commit", "--quiet", "--message", "b"], ["status"]):
        command(rig, folder, git + words)
    return size


def isolated(rig: Rig) -> Sample:
    """Items that each change a file in a copy, one after another. An item's copy is ready when its
    command starts."""
    step = {"id": "a", "for_each": list(range(COMMANDS + 1)), "isolate": True, "parallel": 1}
    plan = {"goal": "Isolate", "steps": [step | {"run": "echo $$ >> src/p0/m0/f$((ITEM % 20)).py"}]}
    with rig.folder() as folder, rig.folder() as beside:
        repository(rig, folder)
        (folder / "reyn.yaml").write_text("permissions: {shell: allow}")
        (folder / "plan.json").write_text(json.dumps(plan))
        printed = command(rig, folder, rig.reyn("--trust", "--json", "plan", "run", "plan.json"))
        events = [event for event in map(json.loads, printed.splitlines()) if "item" in event]
        began, started, ended = (
            [moment(event) for event in events if event["kind"] == kind]
            for kind in ("plan_step_started", "tool_started", "plan_step_completed")
        )
        ready = [b - a for a, b in zip(began, started, strict=True)]
        worktrees = []
        for name in "abc":
            start = time.monotonic()
            command(rig, folder, ["git", "worktree", "add", "--detach", str(beside / name)])
            worktrees.append(1e3 * (time.monotonic() - start))
        command(rig, folder, rig.reyn("plan", "prune"))
        return {
            "ready_ms": statistics.median(ready[1:]),
            "worktree_ms": statistics.median(worktrees),
            "of_worktree": statistics.median(ready[1:]) / statistics.median(worktrees),
            "first_copy_ms": ready[0],
            "item_ms": statistics.median(b - a for a, b in zip(began, ended, strict=True)),
            "copies_after_prune": len(list(rig.scratch.glob(".local/share/reyn/*/*/copies"))),
        }


def large(rig: Rig) -> Sample:
    """A chain of commands that each rewrite one file, with tracking and without."""
    with rig.folder() as folder:
        size = repository(rig, folder)
        steps: list[dict[str, object]] = [
            {
                "id": f"s{at}",
                "run": f"echo $$ {at} > src/p0/m0/f0.py",
                "depends_on": [f"s{at - 1}"] if at else [],
            }
            for at in range(COMMANDS + 1)
        ]
        first, again, bare = (
            [b - a for a, b in pairwise(moments(rig, folder, steps, tracks))]
            for tracks in (True, True, False)
        )
        statuses = []
        for _ in range(COMMANDS):
            began = time.monotonic()
            command(rig, folder, ["git", "status"])
            statuses.append(1e3 * (time.monotonic() - began))
        tracking = statistics.median(again[1:]) - statistics.median(bare[1:])
        kept = stored(folder)
        command(rig, folder, rig.reyn("plan", "prune"))
        return {
            "tracking_ms": tracking,
            "git_status_ms": statistics.median(statuses),
            "of_git_status": tracking / statistics.median(statuses),
            "first_scan_ms": first[0],
            "new_process_ms": again[0],
            "project_mb": size / 1e6,
            "stored_mb": kept / 1e6,
            "after_prune_mb": stored(folder) / 1e6,
        }


def short(rig: Rig, script: str) -> Sample:
    """2,000 commands, two at a time, in a project of 50 files."""
    steps: list[dict[str, object]] = [{"id": "all", "for_each": list(range(2000)), "run": script}]
    sample = {}
    for name, tracks in (("tracked_ms", True), ("untracked_ms", False)):
        with rig.folder() as folder:
            fill(folder, 50)
            times = moments(rig, folder, steps, tracks)
            sample[name] = (times[-1] - times[0]) / 2000
    return sample
