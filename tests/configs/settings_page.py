"""Rewrites the tables of docs/reference/settings.md from the package.

python -m tests.configs.settings_page
"""

import re
from pathlib import Path

from fxbt.configs.catalogue import SettingDescription, described_settings

PAGE = Path(__file__).parents[2] / "docs/reference/settings.md"
HEADER = "| Key | Default | Takes | Meaning |\n|---|---|---|---|\n"
# A section's heading, the prose under it, and its table.
SECTION = re.compile(rf"(?m)^(### `(\w+)`\n(?:(?![#|]).*\n)*{re.escape(HEADER)})(?:\|.*\n)*")


def row(setting: SettingDescription) -> str:
    default = f"`{setting.default_text}`" if setting.default_text else "unset"
    return f"| `{setting.key}` | {default} | {setting.allowed} | {setting.explanation} |\n"


def with_current_tables(page: str) -> str:
    settings = described_settings()
    return SECTION.sub(
        lambda found: found[1] + "".join(row(s) for s in settings if s.section == found[2]), page
    )


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text("utf-8")), "utf-8")
