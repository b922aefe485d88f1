"""A strategy, asked one bar at a time, with its answer left where the scan reads it."""

from collections.abc import Callable, Sequence

import numpy as np

from fxbt.data.features.pipeline import WARM_UP_BARS
from fxbt.data.market import BarSeries
from fxbt.engine.backtest import Strategy
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import ACTION, BAR, DTYPES, Records, as_bytes, record
from fxbt.kernels.sim.actions import ActionSpace, ActionTable
from fxbt.kernels.sim.decisions import RULE_PLAN, TABLE_PLAN, RuleInputs, set_rules, set_space
from fxbt.strategies.agent import Agent
from fxbt.strategies.rules import WindowRule
from fxbt.strategies.user import RollingStrategy
from fxbt.strategies.vote import Vote


def plan_for(strategy: Strategy, space: ActionSpace | None) -> tuple[Records, Records]:
    """A leg's plan, and room for one bar's decisions, which the plan's first entry ends."""
    plan = record("DecisionSource")
    if space:
        plan["kind"] = TABLE_PLAN
        set_space(plan, space)
        return plan, np.zeros(space.levels, ACTION)
    if isinstance(strategy, WindowRule):
        plan["kind"], plan["first_entry"] = RULE_PLAN, strategy.rules.windows.max() + 1
        set_rules(plan, strategy.rules)
        return plan, np.zeros(plan["first_entry"][0] + 1, DTYPES["RollingStats"])
    return plan, np.zeros(1)


class StrategyRunner:
    """Any strategy, by the same call that a backtest makes."""

    def __init__(
        self, strategy: Strategy, bar: Records, columns: Sequence[str], answer: Records
    ) -> None:
        self.strategy, self._bar, self._columns, self._answer = strategy, bar, columns, answer
        self.q_gaps: Sequence[float] = ()  # by held level

    def decide(self, open_ns: int, values: Sequence[float], is_history: bool) -> None:
        strategy = self.strategy
        if is_history and isinstance(strategy, RollingStrategy):
            strategy.idle_until_ns = int(self._bar["close_ns"][0])
        extra = dict(zip(self._columns, np.array(values)[:, None], strict=True))
        decided = strategy.decide(BarSeries(self._bar.copy(), extra))
        if isinstance(decided, ActionTable):
            self._keep(decided)
        elif isinstance(decided, RuleInputs):
            self._answer[-len(decided.trails) :] = decided.trails
        else:
            self._answer[:] = decided

    def saved(self) -> list[bytes]:
        strategy = self.strategy
        if isinstance(strategy, WindowRule):
            return [strategy.earlier.tobytes()]
        if isinstance(strategy, RollingStrategy) and (seen := strategy.seen):
            counts = np.array([strategy.has_run, strategy.failures], np.int64)
            return [part.tobytes() for part in (counts, seen.bars, *seen.extra.values())]
        return [state.tobytes() for state in self._agent_states()]

    def restore(self, saved: Sequence[bytes]) -> None:
        strategy = self.strategy
        if isinstance(strategy, WindowRule):
            strategy.earlier = np.frombuffer(saved[0], BAR)
        elif isinstance(strategy, RollingStrategy) and saved:
            has_run, strategy.failures = np.frombuffer(saved[0], np.int64).tolist()
            extra = dict(zip(self._columns, map(np.frombuffer, saved[2:]), strict=True))
            strategy.has_run = bool(has_run)
            strategy.seen = BarSeries(np.frombuffer(saved[1], BAR), extra)
        else:
            for state, content in zip(self._agent_states(), saved, strict=True):
                state[0] = np.frombuffer(content, np.uint8)

    def _agent_states(self) -> list[Records]:
        agents = self.strategy.agents if isinstance(self.strategy, Vote) else [self.strategy]
        return [s for agent in agents if isinstance(agent, Agent) for s in agent.state]

    def _keep(self, table: ActionTable) -> None:
        as_bytes(self._answer)[:] = Cpu.hosted(table.actions)
        if table.q_gaps is not None:
            self.q_gaps = Cpu.hosted(table.q_gaps)[0].tolist()


class AgentRunner(StrategyRunner):
    """The same kernels as `Agent.decide`, on buffers that are made once."""

    def __init__(self, agent: Agent, bar: Records, columns: Sequence[str], answer: Records) -> None:
        super().__init__(agent, bar, columns, answer)
        self._agent, self._bars_seen = agent, agent.features.state[0].view(np.int64)[0].data
        self._features, self._step = agent.features.one_at_a_time(bar, columns)
        self._launches: list[Callable[[], None]] = []
        if repeatable := agent.repeatable(self._features):
            self._launches, table = repeatable
            self._actions, self._gaps = (
                table.actions.reshape(-1).data,
                table.q_gaps.reshape(-1).data,
            )
            self._answer_bytes = as_bytes(answer).reshape(-1).data

    def decide(self, open_ns: int, values: Sequence[float], is_history: bool) -> None:
        self._step(open_ns, values)
        is_warming = self._bars_seen[0] <= WARM_UP_BARS
        if is_warming or not self._launches:
            return self._keep(self._agent.table(self._features, int(is_warming)))
        for launch in self._launches:
            launch()
        self._answer_bytes[:], self.q_gaps = self._actions, self._gaps
