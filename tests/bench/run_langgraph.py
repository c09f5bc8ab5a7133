"""LangGraph's StateGraph, with the SQLite checkpointer synced after each step."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

from sdk import JOB, ask
from workload import Step


class State(TypedDict):
    results: Annotated[dict[str, str], operator.or_]


def add(graph: Any, step: Step, after: list[str]) -> list[str]:
    async def node(state: State) -> State:
        return {"results": {step.name: await ask(step, [state["results"][name] for name in after])}}

    graph.add_node(step.name, node)
    graph.add_edge(after if len(after) > 1 else (after or [START])[0], step.name)
    return [step.name]


async def main() -> None:
    graph: Any = StateGraph(State)
    for branch in JOB.plan.branches:
        after: list[str] = []
        for step in branch:
            after = add(graph, step, after)
    add(graph, JOB.plan.join, [branch[-1].name for branch in JOB.plan.branches])
    settings = {"configurable": {"thread_id": "plan"}, "recursion_limit": 5000}
    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        start: State | None = None if JOB.resumes else {"results": {}}
        await graph.compile(checkpointer=saver).ainvoke(start, settings, durability="sync")


if __name__ == "__main__":
    asyncio.run(main())
