"""Runs reyn through each API against others' software. See `run`."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from official import REQUESTS, mismatch
from project import PDF, PNG, Project
from scripted import CACHED, INPUT, OUTPUT, Json, Scripted

APIS = ["chat", "responses", "messages"]
PLAN = ["plan", "run", "plan.yaml"]
Case = tuple[str, Json, Callable[[Project], None]]


def of_kind(events: list[Json], kind: str) -> list[Json]:
    return [event for event in events if event.get("kind") == kind]


def passes_doctor(project: Project) -> None:
    status = {item["check"]: item["status"] for item in project.run("doctor")}
    assert status["streaming"] == status["tools"] == "ok" and status["schema"] != "failed", status


def runs_parallel_calls(model: Scripted, project: Project) -> None:
    model.paths = ["a.txt", "b.txt"]
    events = project.run(*PLAN)
    calls = of_kind(events, "llm_called")
    assert [call["text"] for call in calls] == ["Let me read.", "All done 😀"], calls
    counts = {(it["input_tokens"], it["cached_tokens"], it["output_tokens"]) for it in calls}
    assert counts == {(INPUT, CACHED, OUTPUT)}, counts
    api, last = model.requests[-1]
    sent = json.dumps(last)
    assert "alpha" in sent and "beta" in sent, sent
    assert api == "chat" or "sealed" in sent, f"the reasoning did not come back: {sent}"
    assert api != "messages" or "cache_control" in sent, f"nothing is cached: {sent}"


def sends_files(model: Scripted, project: Project) -> None:
    model.paths = ["dot.png", "page.pdf", "a.txt"]
    project.run(*PLAN)
    sent = json.dumps(model.requests[-1][1])
    assert PNG in sent and PDF in sent, sent


def handles_errors(model: Scripted, project: Project) -> None:
    model.paths = ["a.txt"]
    busy = {"type": "rate_limit_error", "message": "Slow down"}
    model.errors = [(429, busy), (500, {"type": "api_error", "message": "It broke"})]
    project.run(*PLAN)
    model.errors = [(400, {"type": "invalid_request_error", "message": "No such thing"})]
    [failure] = of_kind(project.run(*PLAN, exits=1), "plan_step_failed")
    assert "No such thing" in failure["error"], failure
    model.errors = [(400, {"type": "invalid_request_error", "message": "prompt is too long"})] * 9
    [failure] = of_kind(project.run(*PLAN, exits=1), "plan_step_failed")
    assert "does not fit the context" in failure["error"], failure
    model.errors = [(429, {"type": "insufficient_quota", "message": "insufficient_quota"})]
    project.run(*PLAN, exits=3)


def fits_the_types(model: Scripted, check: Callable[[Project], None], project: Project) -> None:
    model.requests.clear()
    check(project)
    assert model.requests
    for api, body in model.requests:
        assert not (found := mismatch(body, REQUESTS[api])), found
        assert mismatch(body | {"surprise": 1}, REQUESTS[api])


def resumes(model: Json, project: Project) -> None:
    """Kills reyn after the tool's result, and goes on with `model`."""
    with project.start(*PLAN) as process:
        assert process.stdout
        results = (line for line in process.stdout if '"tool_completed"' in line)
        result = next(results, "no tool was called")
        process.kill()
    assert "alpha" in result, result
    project.use(model)
    events = project.run("plan", "resume")
    assert {call["api"] for call in of_kind(events, "llm_called")} == {model["api"]}, events
    [step] = of_kind(events, "plan_step_completed")
    assert "alpha" in step["output"].lower(), step


def scripted_checks(model: Scripted) -> dict[str, Callable[[Project], None]]:
    return {
        "stream, schema and tool": passes_doctor,
        "parallel calls and usage": partial(runs_parallel_calls, model),
        "image and PDF": partial(sends_files, model),
        "errors": partial(handles_errors, model),
    }


def sdk() -> Iterator[Case]:
    model = Scripted()
    for api in APIS:
        for reasoning in [None, "none", "high"]:
            entry = {"model": "m", "api_base": model.url, "api": api, "reasoning": reasoning}
            for name, check in scripted_checks(model).items():
                title = f"{api}, reasoning {reasoning}: {name}"
                yield title, entry, partial(fits_the_types, model, check)


@contextlib.contextmanager
def proxy(backends: dict[str, Json]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "model_list": [{"model_name": name, "litellm_params": it} for name, it in backends.items()],
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": "sk-local-master-key"},
    }
    # It would otherwise fetch these tables as it starts.
    tables = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES"]
    tables.append("AUTOROUTER_PRESETS")
    env = {f"LITELLM_LOCAL_{table}": "True" for table in tables} | {"PATH": os.environ["PATH"]}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "config.yaml").write_text(json.dumps(settings))
        command = [Path(sys.executable).with_name("litellm"), "--config", "config.yaml"]
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(
            [*map(str, command), *address], cwd=folder, env=env, stdout=log, stderr=log
        )
        try:
            while "Uvicorn running" not in (said := Path(log.name).read_text()):
                assert process.poll() is None, said
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()
            process.wait()


def litellm() -> Iterator[Case]:
    model = Scripted()
    shared = {"api_key": "unused", "max_retries": 0}
    backends: dict[str, Json] = {
        "plain": {
            "model": "openai/gpt-4o",
            "api_base": model.url,
            "use_chat_completions_api": True,
        },
        "claude": {"model": "anthropic/claude-sonnet-4-6", "api_base": model.url[: -len("/v1")]},
    }
    with proxy({name: backend | shared for name, backend in backends.items()}) as url:
        for backend in backends:
            for api in APIS:
                entry = {"model": f"litellm/{backend}", "api_base": url, "api": api}
                entry["api_key"] = "sk-local-master-key"
                for name, check in scripted_checks(model).items():
                    model.errors = []
                    yield f"{api} to {backend}: {name}", entry, check


def ollama(url: str, name: str) -> Iterator[Case]:
    entry = {api: {"model": name, "api_base": url, "api": api} for api in APIS}
    for api, following in zip(APIS, APIS[1:] + APIS[:1], strict=True):
        yield f"{api}: stream, schema and tool", entry[api], passes_doctor
        for then in [api, following]:
            yield f"{api}: resumed through {then}", entry[api], partial(resumes, entry[then])


def main() -> int:
    suites: dict[str, Any] = {"sdk": sdk, "litellm": litellm, "ollama": ollama}
    parser = argparse.ArgumentParser()
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--only", default="", help="run the cases whose title has this text")
    parser.add_argument("suite", choices=suites)
    parser.add_argument("server", nargs="*")
    arguments = parser.parse_args()
    failures = 0
    for title, model, check in suites[arguments.suite](*arguments.server):
        if arguments.only not in title:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(Project(arguments.binary.resolve(), Path(folder), model))
                print(f"ok      {title}", flush=True)
            except AssertionError as failure:
                failures += 1
                print(f"FAILED  {title}: {failure!s:.2000}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
