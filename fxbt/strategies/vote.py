"""Several agents deciding together."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import msgspec
import numpy as np

from fxbt.core.arrays import Singles
from fxbt.data.market import BarSeries
from fxbt.kernels.device import Device
from fxbt.kernels.records import ACTION, Records
from fxbt.kernels.sim.actions import ActionTable
from fxbt.kernels.sim.decisions import Decisions
from fxbt.strategies.agent import Agent
from fxbt.strategies.base import LiveStrategy, action_table_source


class Vote(LiveStrategy):
    """Takes the median exposure: the furthest that a majority would go from the level held."""

    def __init__(self, agents: Sequence[Agent], device: Device) -> None:
        self.agents, self._device = agents, device

    def save_state(self) -> list[bytes]:
        return [msgspec.msgpack.encode(agent.save_state()) for agent in self.agents]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        for agent, own in zip(self.agents, saved, strict=True):
            agent.restore_state(msgspec.msgpack.decode(own, type=list[bytes]))

    def one_bar_source(self) -> tuple[Records, Records]:
        return action_table_source(self.agents[0].space)

    def observe(self, chunk: BarSeries) -> Decisions:
        for agent in self.agents:
            agent.observe(chunk)
        return np.zeros(len(chunk))

    def foresee(self, chunk: BarSeries, helper: Executor) -> None:
        for agent in self.agents:
            agent.foresee(chunk, helper)

    def show_features(self, watcher: Callable[[Singles], None]) -> bool:
        return self.agents[0].show_features(watcher)

    def decide(self, chunk: BarSeries) -> ActionTable:
        tables = [agent.decide(chunk) for agent in self.agents]
        space = tables[0].space
        votes = np.stack([self._device.download(table.actions, ACTION) for table in tables])
        ranked, count = np.sort(votes["exposure"], axis=0), len(votes)
        median = np.clip(votes["held"][0], ranked[(count - 1) // 2], ranked[count // 2])
        # The first agent that chose it says how to trade.
        actions = votes[(votes["exposure"] == median).argmax(axis=0), np.arange(len(median))]
        # An agent with no valid action must stop the run, not be outvoted.
        actions["exposure"] = np.where(ranked[-1] < space.levels, median, ranked[-1])
        return ActionTable(space, self._device.upload(actions))
