"""Whole commands: start-up, and a year of NQ at its own size and at ten times that."""

import sys


class Command:
    def __init__(self, *arguments: object) -> None:
        self._arguments = [sys.executable, "-m", "fxbt", *map(str, arguments)]
        self.peak_mb = self.time_s = 0.0

    def __call__(self) -> str:
        pass
