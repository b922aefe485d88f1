"""Launches the simulator: choosing actions, backtests and sweeps."""
