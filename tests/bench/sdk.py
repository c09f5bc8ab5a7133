"""One step through the OpenAI SDK, for both peers. It does not stream, which costs them less."""

from __future__ import annotations

from openai import AsyncOpenAI

from workload import Job, Step

JOB = Job.from_argv()
CLIENT = AsyncOpenAI(base_url=f"http://127.0.0.1:{JOB.port}/v1", api_key="none", max_retries=0)


async def ask(step: Step, inputs: list[str]) -> str:
    reply = await CLIENT.chat.completions.create(
        model="m", messages=[{"role": "user", "content": step.prompt(inputs)}]
    )
    return str(reply.choices[0].message.content)
