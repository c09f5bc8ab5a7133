"""What the record of changes costs as a fan-out makes more files, or adds to one."""

from __future__ import annotations

import json
import resource
from pathlib import Path

from changes import command
from rig import Rig, Sample

MAKING = 'for n in $(seq 25); do echo "$ITEM $n" > "made/$ITEM-$n"; done'
APPENDED_BYTES = 1000


def fan_out(rig: Rig, folder: Path, step: dict[str, object], count: int) -> float:
    """Gives the processor time of reyn and its commands, in seconds."""
    plan = {"goal": "Write", "steps": [step | {"id": "all", "for_each": list(range(count))}]}
    (folder / "reyn.yaml").write_text("permissions: {shell: allow}")
    (folder / "plan.json").write_text(json.dumps(plan))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command(rig, folder, rig.reyn("--trust", "plan", "run", "plan.json"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def making(rig: Rig, isolate: bool) -> Sample:
    """Each item makes 25 files, all in one folder."""
    seconds = {}
    for count in (25, 250, 500):
        with rig.folder() as folder:
            (folder / "made").mkdir()
            seconds[count] = fan_out(rig, folder, {"run": MAKING, "isolate": isolate}, count)
            if len(list((folder / "made").iterdir())) != 25 * count:
                raise RuntimeError("files are missing")
            command(rig, folder, rig.reyn("plan", "prune"))
    return {f"cpu_s_{count}": s for count, s in seconds.items()} | {
        "tenfold": seconds[250] / seconds[25]
    }


def appending(rig: Rig) -> Sample:
    """1,000 items each add 1,000 bytes to one file."""
    line = f"head -c {APPENDED_BYTES // 4 * 3} /dev/urandom | base64 -w0 >> results"
    with rig.folder() as folder:
        fan_out(rig, folder, {"run": line, "parallel": 1}, 1000)
        files = [file for file in (folder / ".reyn").rglob("*") if file.is_file()]
        return {
            "file_mb": (folder / "results").stat().st_size / 1e6,
            "state_mb": sum(file.stat().st_size for file in files) / 1e6,
        }


def with_refs(rig: Rig) -> Sample:
    """100 isolated items, in a repository with one ref and in one with 3,000 loose ones."""
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@b"]
    seconds = {}
    for refs in (0, 3000):
        with rig.folder() as folder:
            command(rig, folder, [*git, "init"])
            command(rig, folder, [*git, "commit", "--allow-empty", "--message", "b"])
            head = command(rig, folder, [*git, "rev-parse", "HEAD"])
            for at in range(refs):
                (folder / f".git/refs/tags/v{at}").write_bytes(head)
            seconds[refs] = fan_out(rig, folder, {"run": "echo > $ITEM", "isolate": True}, 100)
            command(rig, folder, rig.reyn("plan", "prune"))
    return {"cpu_s": seconds[0], "with_refs": seconds[3000] / seconds[0]}
