"""Formats numbers that are judged against a threshold."""


def beside(value: float, threshold: float, decimals: int = 2) -> str:
    """`value` with enough decimals to show on which side of `threshold` it lies."""
    while value != threshold and round(value, decimals) == round(threshold, decimals):
        decimals += 1
    return f"{value:.{decimals}f}"
