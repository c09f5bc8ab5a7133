"""What confinement adds to the start of a command."""

from __future__ import annotations

import json
import subprocess
import time

from rig import Rig, Sample

COMMANDS = 200


def one_at_a_time(rig: Rig, permission: str) -> Sample:
    """The time for each of a plan's commands that do nothing, in a git repository."""
    step = {"id": "a", "for_each": list(range(COMMANDS)), "run": "true", "parallel": 1}
    with rig.folder() as folder:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
        (folder / "reyn.yaml").write_text(f"permissions: {{shell: {permission}}}")
        (folder / "plan.json").write_text(json.dumps({"goal": "Start", "steps": [step]}))
        started = time.monotonic()
        if rig.start(rig.reyn("--trust", "plan", "run", "plan.json"), folder).wait():
            raise RuntimeError((folder / "output.txt").read_text()[-2000:])
        return {"command_ms": 1e3 * (time.monotonic() - started) / COMMANDS}
