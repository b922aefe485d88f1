"""The two switches that only a person turns off. They are files, so they outlast a restart."""

from pathlib import Path

from fxbt.core.files import write_bytes
from fxbt.live.kill_switch import HALT_FILE, set_file

AUDIT_FILE, DISABLED_FILE = "audit.jsonl", "DISABLED"


def is_gateway(folder: Path) -> bool:
    return (folder / AUDIT_FILE).is_file()


class Switches:
    def __init__(self, folder: Path) -> None:
        self._halt, self._disabled = folder / HALT_FILE, folder / DISABLED_FILE

    def is_halted(self) -> bool:
        return self._halt.exists()

    def halt(self) -> None:
        set_file(self._halt, True)

    def why_disabled(self) -> str | None:
        try:
            cause = self._disabled.read_text(errors="replace").strip() or "the gateway is disabled"
        except FileNotFoundError:
            return None
        return f"{cause}; fxbt halt --release allows it again"

    def disable(self, cause: str) -> None:
        write_bytes(self._disabled, f"{cause}\n".encode())

    def release(self) -> None:
        set_file(self._halt, False)
        set_file(self._disabled, False)
