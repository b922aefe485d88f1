"""Describes each setting to users: its default, the values that it takes, and its meaning."""

import difflib
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, inspect

from fxbt.configs.architectures import ARCHITECTURES
from fxbt.configs.layers import setting_types, value_of
from fxbt.configs.settings import Settings
from fxbt.core.errors import InputError

MEANINGS_FILE = Path(__file__).with_name("meanings.toml")
# A bound this large only guards against overflow, so it is not shown.
_UNBOUNDED = 10**9


class SettingDescription(Struct, frozen=True):
    key: str
    default: Any
    allowed: str  # its choices or range, in words
    meaning: str
    architectures: list[str]  # those that read it; empty unless the registry ties it to some

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]

    @property
    def default_text(self) -> str:
        """The default as it is typed after --set, or "" if the setting has no value."""
        if isinstance(self.default, tuple):
            return ",".join(map(str, self.default))
        if isinstance(self.default, bool):
            return str(self.default).lower()
        if isinstance(self.default, float):
            return f"{self.default:g}"
        return "" if self.default is None else str(self.default)

    @property
    def explanation(self) -> str:
        if not self.architectures:
            return self.meaning
        return f"{self.meaning} Read only by {', '.join(self.architectures)}."


def meanings() -> dict[str, str]:
    sections = tomllib.loads(MEANINGS_FILE.read_text(encoding="utf-8"))
    return {f"{name}.{key}": text for name in sections for key, text in sections[name].items()}


def described_settings() -> list[SettingDescription]:
    defaults, texts = Settings(), meanings()
    return [
        SettingDescription(
            key,
            value_of(defaults, key),
            _allowed(inspect.type_info(kind)),
            texts[key],
            [name for name, spec in ARCHITECTURES.items() if key in spec.settings],
        )
        for key, kind in setting_types().items()
    ]


def matching_settings(pattern: str) -> list[SettingDescription]:
    """The settings with `pattern` in their key, or failing that in their meaning."""
    settings, wanted = described_settings(), pattern.strip().lower()
    by_key = [s for s in settings if fnmatchcase(s.key, f"*{wanted}*")]
    if found := by_key or [s for s in settings if wanted in s.explanation.lower()]:
        return found
    sections = dict.fromkeys(s.section for s in settings)
    names = {name for s in settings for name in (s.key, *s.key.split("."))}
    nearest = difflib.get_close_matches(wanted, names, n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else f"try a section: {', '.join(sections)}"
    raise InputError(f"no setting matches {pattern!r}; {hint}")


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types):
            return " or ".join(_allowed(t) for t in types if not isinstance(t, inspect.NoneType))
        case inspect.LiteralType(values):
            return f"one of {', '.join(map(str, values))}"
        case inspect.VarTupleType():
            most = f" of up to {kind.max_length}" if kind.max_length else ""
            return f"a list{most}, each {_allowed(kind.item_type)}"
        case inspect.IntType() | inspect.FloatType():
            return _range(kind)
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "text"
    raise NotImplementedError(f"no words for a setting of {kind}")


def _range(kind: inspect.IntType | inspect.FloatType) -> str:
    noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
    if kind.multiple_of:
        noun = f"a multiple of {kind.multiple_of}"
    limits = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
    shown = {
        words: f"{limit:.15g}"
        for words, limit in limits.items()
        if limit is not None and abs(limit) < _UNBOUNDED
    }
    if list(shown) == ["at least", "at most"]:
        return f"{noun} from {shown['at least']} to {shown['at most']}"
    bounds = " and ".join(f"{words} {limit}" for words, limit in shown.items())
    return f"{noun}, {bounds}" if bounds else noun
