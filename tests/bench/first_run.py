"""The README's request on a built-in model that is set up, for each of several binaries."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

REQUEST = "First describe SQLite, then describe PostgreSQL, then recommend one for a small team"


def request(binary: Path, model: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # A model may choose to search, which would measure the network.
        Path(folder, "reyn.yaml").write_text("permissions: {web: deny}")
        began = time.monotonic()
        command = [str(binary.resolve()), "--model", f"builtin/{model}", "run", REQUEST]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, code = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        return f"{seconds:.0f} s, {usage.ru_maxrss / 2**20:.1f} GiB, exit code {code}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    arguments = parser.parse_args()
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    for binary in arguments.binaries:
        shutil.rmtree(cache / "reyn/models" / arguments.model / "prompts", ignore_errors=True)
        for start in ("first", "later"):
            print(f"{binary} {start}: {request(binary, arguments.model)}", flush=True)


if __name__ == "__main__":
    main()
