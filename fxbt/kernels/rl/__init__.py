"""Launches the kernels that make training data: episodes, replay, priorities and targets."""
