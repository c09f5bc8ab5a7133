"""A temporary project in which the real binary runs."""

import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

# One white pixel, and the shortest text that passes for a PDF.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
PDF = base64.b64encode(b"%PDF-1.4\n%%EOF\n").decode()


class Project:
    def __init__(self, binary: Path, folder: Path, model: dict[str, Any]) -> None:
        self.binary, self.root = binary, folder / "project"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        (self.root / ".git").mkdir(parents=True)
        self.use(model)
        step = {"id": "only", "description": "Read a.txt and say its word.", "tools": ["read_file"]}
        (self.root / "plan.yaml").write_text(json.dumps({"goal": "Read", "steps": [step]}))
        (self.root / "a.txt").write_text("alpha")
        (self.root / "b.txt").write_text("beta")
        (self.root / "dot.png").write_bytes(base64.b64decode(PNG))
        (self.root / "page.pdf").write_bytes(base64.b64decode(PDF))

    def use(self, model: dict[str, Any], catalogue: str | None = None) -> None:
        settings = {"models": {"standard": model}, "catalogue": {"url": catalogue}}
        limits = {"llm": {"timeout": 600, "outage": 20}}
        (self.root / "reyn.yaml").write_text(json.dumps(settings | {"limits": limits}))

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        command = [str(self.binary), "--trust", "--json", *arguments]
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *arguments: str, exits: int = 0) -> list[dict[str, Any]]:
        process = self.start(*arguments)
        out, errors = process.communicate()
        assert process.returncode == exits, f"exit {process.returncode}: {errors}{out[-1500:]}"
        return [json.loads(line) for line in out.splitlines()]
