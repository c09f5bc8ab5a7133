"""What masking secrets adds to reading a command's output."""

from __future__ import annotations

import json
import random
import string
import subprocess

from rig import Rig, Sample

SECRETS = 200
# The masks are longer than the values, and a result may have 32 MiB.
OUTPUT_BYTES = 32 * 1024 * 1024 - 256 * 1024
LINES_BETWEEN_SECRETS = 100


def large_output(rig: Rig) -> Sample:
    """A `run` prints a log in which each secret occurs several times: first with no secret known,
    and then with all of them in variables. Each time is the one that reyn records for the call."""
    chance = random.Random(1)
    alphabet = string.ascii_letters + string.digits
    values = ["tok_" + "".join(chance.choices(alphabet, k=36)) for _ in range(SECRETS)]
    lines: list[str] = []
    size = 0
    while size < OUTPUT_BYTES:
        has_secret = len(lines) % LINES_BETWEEN_SECRETS == 0
        value = chance.choice(values) if has_secret else "none"
        line = f"{len(lines)} INFO request {chance.getrandbits(128):032x} served, token {value}\n"
        lines.append(line)
        size += len(line)
    log = "".join(lines)
    read_ms = call_ms(rig, log, {})
    masked_ms = call_ms(rig, log, {f"S{at}_TOKEN": value for at, value in enumerate(values)})
    return {"read_ms": read_ms, "masked_ms": masked_ms, "masking_ms": masked_ms - read_ms}


def call_ms(rig: Rig, log: str, secrets: dict[str, str]) -> float:
    with rig.folder() as outside, rig.folder() as folder:
        (outside / "log").write_text(log)
        (folder / "reyn.yaml").write_text("permissions: {shell: allow}")
        step = {"id": "print", "run": f"cat {outside / 'log'}"}
        (folder / "plan.json").write_text(json.dumps({"goal": "Print", "steps": [step]}))
        printed = subprocess.run(
            rig.reyn("--trust", "--json", "plan", "run", "plan.json"),
            cwd=folder,
            env=rig.environment() | secrets,
            capture_output=True,
            check=True,
            text=True,
        ).stdout
    if secrets and "token tok_" in printed:
        raise RuntimeError("a secret was not masked")
    events = map(json.loads, printed.splitlines())
    return float(next(it["duration_ms"] for it in events if it["kind"] == "tool_completed"))
