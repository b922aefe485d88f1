# The extension built from csrc/cpu. Its arguments are checked when a kernel is called.
from typing import Any

def __getattr__(name: str) -> Any: ...
