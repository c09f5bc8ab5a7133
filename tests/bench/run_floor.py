"""The floor: bare HTTP, and one append and fdatasync for each step."""

from __future__ import annotations

import asyncio
import json
import os

from workload import Job, Step

JOB = Job.from_argv()
LOG = os.open("state.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


async def run_serial(steps: list[Step], inputs: list[str]) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", JOB.port)
    for step in steps:
        request = {
            "model": "m",
            "stream": True,
            "messages": [{"role": "user", "content": step.prompt(inputs)}],
        }
        body = json.dumps(request, separators=(",", ":")).encode()
        writer.write(
            b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s"
            % (len(body), body)
        )
        lines = (await reader.readuntil(b"\r\n0\r\n\r\n")).splitlines()
        chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        inputs = ["".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)]
        os.write(LOG, json.dumps({"step": step.name, "text": inputs[0]}).encode() + b"\n")
        os.fdatasync(LOG)
    writer.close()
    return inputs[0]


async def main() -> None:
    results = await asyncio.gather(*(run_serial(branch, []) for branch in JOB.plan.branches))
    await run_serial([JOB.plan.join], results)


if __name__ == "__main__":
    asyncio.run(main())
