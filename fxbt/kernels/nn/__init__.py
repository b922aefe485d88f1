"""Launches the Q network's forward and backward passes."""
