"""Tokens a second of the built-in model, and of the same model on a server such as Ollama."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

TASK = "Write a long story about a lighthouse keeper."
FILLER = "The sea was calm and the lamp turned slowly. " * 20


def calls(
    binary: Path, model: dict[str, str], descriptions: list[str], tokens: int
) -> list[dict[str, int]]:
    """The steps run one at a time. Each fails at the token cap, after its call is recorded."""
    steps = [{"id": f"s{at}", "description": text} for at, text in enumerate(descriptions)]
    settings = {
        "models": {"standard": {**model, "params": {"max_tokens": tokens}}},
        "plan": {"max_parallel_steps": 1},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        command = [str(binary), "--config", "settings.json", "--json", "plan", "run", "-"]
        plan = json.dumps({"goal": "Measure", "steps": steps})
        run = subprocess.run(
            command, cwd=folder, input=plan, capture_output=True, text=True, check=False
        )
    events = [
        event for event in map(json.loads, run.stdout.splitlines()) if event["kind"] == "llm_called"
    ]
    if len(events) != len(steps):
        raise RuntimeError(run.stderr)
    return events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--api-base", required=True)
    parser.add_argument(
        "--model", required=True, help="the server's name for SmolLM2-1.7B-Instruct"
    )
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    served = {"model": arguments.model, "api_base": arguments.api_base}
    for name, model in {"built-in": {"model": "builtin"}, "server": served}.items():
        # The first call loads the model, and leaves its prompt in the cache for the others.
        _, *written = calls(binary, model, [TASK] * 3, 60)
        first, *read = calls(binary, model, ["Hi", *(f"{at}. {FILLER}" for at in range(2))], 1)
        output = statistics.median(
            1e3 * call["output_tokens"] / call["duration_ms"] for call in written
        )
        prompt = statistics.median(
            1e3 * (call["input_tokens"] - first["input_tokens"]) / call["duration_ms"]
            for call in read
        )
        print(f"{name:9} prompt {prompt:.1f}  output {output:.1f} tokens a second", flush=True)


if __name__ == "__main__":
    main()
