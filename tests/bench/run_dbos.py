"""DBOS on its default SQLite system database."""

from __future__ import annotations

import asyncio

from dbos import DBOS, SetWorkflowID

from sdk import JOB, ask
from workload import Step

durable_ask = DBOS.step()(ask)


async def run_serial(steps: list[Step], inputs: list[str]) -> str:
    for step in steps:
        inputs = [await durable_ask(step, inputs)]
    return inputs[0]


@DBOS.workflow()
async def run_branch(steps: list[Step]) -> str:
    return await run_serial(steps, [])


@DBOS.workflow()
async def run_plan() -> str:
    branches = JOB.plan.branches
    # Steps must start in a fixed order, so branches of several steps are workflows of their own.
    if len(branches) > 1 and any(len(branch) > 1 for branch in branches):
        handles = [await DBOS.start_workflow_async(run_branch, branch) for branch in branches]
        results = [await handle.get_result() for handle in handles]
    else:
        results = await asyncio.gather(*(run_serial(branch, []) for branch in branches))
    return await run_serial([JOB.plan.join], results)


def start() -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": "sqlite:///state.db",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()


async def main() -> None:
    start()
    if JOB.resumes:
        await (await DBOS.retrieve_workflow_async("plan")).get_result()
    else:
        with SetWorkflowID("plan"):
            await run_plan()
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
