# The extension built from csrc/bindings/module.cpp and events.cpp.
# Its arguments are checked when a kernel is called.
from typing import Any

def __getattr__(name: str) -> Any: ...
