"""Settings arrive as layers (contract, model, files, flags), and later layers win."""

import re
import tomllib
import zoneinfo
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import msgspec
from msgspec.structs import fields

from fxbt.configs.settings import Section, Settings, exact
from fxbt.errors import InputError, suggestion
from fxbt.files import read_bytes, to_utf8

# Checked values by dotted key, such as {"costs.spread_ticks": 1}.
Layer = dict[str, Any]

PRESETS = Path(__file__).with_name("presets")
MAX_LOTS = 10**15


@cache
def setting_types() -> dict[str, Any]:
    return {
        f"{section.name}.{field.name}": field.type
        for section in fields(Settings)
        for field in fields(section.type)
    }


def user_layer(
    configs: Iterable[str | Path] = (),
    values: Mapping[str, Any] | None = None,
    instrument: str | None = None,
) -> Layer:
    """What the user asked for: config files in order, then single values, then the instrument."""
    layer: Layer = {}
    for config in configs:
        layer |= _config_layer(config)
    layer |= checked(values or {})
    if instrument is not None:
        layer |= checked({"instrument.symbol": instrument})
    return layer


def checked(values: Mapping[str, Any], source: str = "") -> Layer:
    """A layer from nested tables or dotted keys. Any value may also be given as text."""
    prefix = f"{source}: " if source else ""
    layer: Layer = {}
    for key, value in _flattened(values):
        if key not in setting_types():
            raise InputError(f"{prefix}unknown setting {key}; {_nearest(key)}")
        try:
            layer[key] = _converted(value, setting_types()[key])
        except msgspec.ValidationError as error:
            cause = re.sub(r" - at `.*", "", str(error)).replace("`", "")
            choices = re.search(r"Literal\[(.*?)\]", str(setting_types()[key]))
            cause = f"choose from {choices[1]}" if choices else cause[0].lower() + cause[1:]
            raise InputError(f"{prefix}{key} cannot be {value!r}: {cause}") from None
    return layer


def section_layer(**sections: Section) -> Layer:
    return {
        f"{name}.{key}": value
        for name, section in sections.items()
        for key, value in msgspec.structs.asdict(section).items()
    }


def resolve(*layers: Layer) -> Settings:
    sections: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for key, value in layer.items():
            section, name = key.split(".")
            sections.setdefault(section, {})[name] = value
    settings = msgspec.convert(sections, Settings)
    _check_together(settings)
    return settings


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nearest(key: str) -> str:
    section, _, name = key.rpartition(".")
    same_name = [known for known in setting_types() if known.endswith(f".{name}")]
    if same_name:
        return f"did you mean {same_name[0]}?"
    siblings = [known for known in setting_types() if known.startswith(f"{section}.")]
    hint = suggestion(key, siblings or setting_types())
    return hint if siblings or hint.endswith("?") else "see docs/settings.md"


def _converted(value: Any, kind: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy scalars and arrays
        value = value.tolist()
    if isinstance(value, str):
        value = value.strip()
        if tuple in (get_origin(kind), get_origin(getattr(kind, "__origin__", None))):
            # A shell often eats the quotes of ["a","b"], so they are optional.
            items = value.removeprefix("[").removesuffix("]").split(",")
            value = [item.strip().strip("\"'") for item in items if item.strip()]
        elif kind is str or not re.fullmatch(r"[-+.\d][\d_.eE+-]*", value):
            value = value.strip("\"'")
        else:
            try:
                value = (
                    int(value) if value.lstrip("+-").replace("_", "").isdigit() else float(value)
                )
            except ValueError:
                raise msgspec.ValidationError("Not a number") from None
    return msgspec.convert(value, kind, strict=False)


def _config_layer(config: str | Path) -> Layer:
    path = Path(config).expanduser()
    if not path.is_file():
        presets = {preset.stem: preset for preset in sorted(PRESETS.glob("*.toml"))}
        if str(config) not in presets:
            raise InputError(f"{config}: no such config file or preset ({', '.join(presets)})")
        path = presets[str(config)]
    try:
        text = to_utf8(read_bytes(path)).decode()
        return checked(tomllib.loads(re.sub(r"\r\n?", "\n", text)), str(config))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{config}: not valid TOML: {error}") from None


def _check_together(settings: Settings) -> None:
    position, lot = settings.account.max_position, settings.instrument.lot_size
    if exact(position) % exact(lot):
        raise InputError(
            f"account.max_position {position:g} is not a whole number of lots "
            f"(instrument.lot_size is {lot:g})"
        )
    if settings.max_lots > MAX_LOTS:
        raise InputError(f"account.max_position is over {MAX_LOTS:.0e} lots: use a larger lot_size")
    for key, items in (
        ("actions.orders", settings.actions.orders),
        ("actions.offsets_ticks", settings.actions.offsets_ticks),
        ("features.columns", settings.features.columns),
    ):
        if len(set(items)) < len(items):
            raise InputError(f"{key} lists an entry twice: {list(items)}")
    try:
        zoneinfo.ZoneInfo(settings.data.timezone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"data.timezone cannot be {settings.data.timezone!r}: "
            "use a name such as America/New_York or Etc/GMT-2"
        ) from None
