"""The plans that every runner gets, and the arguments of a peer's process."""

from __future__ import annotations

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    name: str
    latency: float = 0.0
    size: int = 16
    chunks: int = 1

    def directive(self) -> str:
        """Tells the model how to answer. The latency comes before each chunk."""
        return f"@@{self.name},{self.latency},{self.size},{self.chunks}@@"

    def prompt(self, inputs: list[str]) -> str:
        return "\n".join([*inputs, self.directive()])


@dataclass(frozen=True)
class Plan:
    """Serial branches side by side, and a last step that joins them."""

    branches: list[list[Step]]
    join: Step = Step("join")


UNEVEN_SECONDS = 1.2
AT_ONCE = 100


def build(name: str) -> Plan:
    match name.split(":"):
        case ["chain", count, size]:
            steps = [Step(f"s{at}", size=int(size)) for at in range(int(count) - 1)]
            return Plan([steps], Step("join", size=int(size)))
        case ["uneven"]:
            latencies = {"a": (1.0, 0.1, 0.1), "b": (0.1, 0.1, 1.0)}
            return Plan(
                [[Step(f"{k}{at}", t) for at, t in enumerate(v)] for k, v in latencies.items()]
            )
        case ["wide", count, latency]:
            return Plan([[Step(f"w{at}", float(latency))] for at in range(int(count))])
        case ["streaming", count]:
            return Plan([[Step(f"w{at}", 0.02, 12, 30_000)] for at in range(int(count))])
        case ["stalling"]:
            return Plan([[*build("chain:191:4096").branches[0], Step("stall", 1.0)]])
    raise ValueError(f"unknown plan {name!r}")


@dataclass(frozen=True)
class Job:
    port: int
    plan: Plan
    resumes: bool

    @classmethod
    def from_argv(cls) -> Job:
        port, plan, mode = sys.argv[1:4]
        return cls(int(port), build(plan), mode == "resume")
