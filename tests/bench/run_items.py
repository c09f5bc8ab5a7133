"""The peers' own ways to fan out: a bare pool, LangGraph's Send, and a DBOS queue.

Each imports only its own library, so that its memory is its own.
"""

import asyncio
import operator
import sys
from typing import Annotated, Any, TypedDict

from workload import AT_ONCE, Job, Step

STEPS = [branch[0] for branch in Job.from_argv().plan.branches]


class State(TypedDict):
    results: Annotated[list[str], operator.add]


async def floor() -> None:
    from run_floor import run_serial

    await asyncio.gather(*(run_serial(STEPS[at::AT_ONCE], []) for at in range(AT_ONCE)))


async def langgraph() -> None:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    from sdk import ask

    async def each(state: dict[str, int]) -> State:
        return {"results": [await ask(STEPS[state["at"]], [])]}

    graph: Any = StateGraph(State)
    graph.add_node("each", each)
    graph.add_conditional_edges(
        START, lambda _: [Send("each", {"at": at}) for at in range(len(STEPS))]
    )
    settings = {"configurable": {"thread_id": "plan"}, "max_concurrency": AT_ONCE}
    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        await graph.compile(checkpointer=saver).ainvoke(
            {"results": []}, settings, durability="sync"
        )


async def dbos() -> None:
    from dbos import DBOS

    from run_dbos import durable_ask, start

    @DBOS.workflow()
    async def each(step: Step) -> str:
        return str(await durable_ask(step, []))

    start()
    queue = await DBOS.register_queue_async(
        "items", worker_concurrency=AT_ONCE, polling_interval_sec=0.05
    )
    for handle in [await queue.enqueue_async(each, step) for step in STEPS]:
        await handle.get_result()
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run({"floor": floor, "langgraph": langgraph, "dbos": dbos}[sys.argv[3]]())
