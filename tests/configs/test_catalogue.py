"""Every setting is explained, in the same words by `fxbt settings` and by the manual."""

import re

import pytest

from fxbt.configs.catalogue import described_settings, matching_settings, meanings
from fxbt.configs.layers import checked, resolve, setting_types
from fxbt.configs.settings import Settings
from tests.configs.settings_page import PAGE, with_current_tables


def test_every_setting_has_a_meaning():
    texts = meanings()
    assert list(texts) == list(setting_types()), "fxbt/configs/meanings.toml must list the same"
    assert [key for key, text in texts.items() if not re.fullmatch(r"[A-Z][^|\n]+\.", text)] == []


def test_the_manual_has_the_same_tables():
    page = PAGE.read_text("utf-8")
    assert page == with_current_tables(page), "run: python -m tests.configs.settings_page"
    listed = re.findall(r"(?m)^\| `(\w+\.\w+)` \|", page)
    assert listed == list(setting_types()), "each section needs a heading and a table's header"


def test_a_default_can_be_typed_as_it_is_shown():
    shown = {s.key: s.default_text for s in described_settings() if s.default_text}
    assert resolve(checked(shown)) == Settings()


@pytest.mark.parametrize(
    ("key", "allowed"),
    {
        "account.cash": "a number, above 0",
        "costs.slippage_ticks": "a multiple of 0.5, at least 0",
        "costs.maker_fee_per_unit": "a number",
        "costs.maker_fee_rate": "a number, above -1 and below 1",
        "network.atoms": "a whole number from 2 to 255",
        "actions.levels": "one of 3, 5, 7, 9",
        "actions.offsets_ticks": "a list of up to 8, each a whole number, at least 0",
        "policy.flat": "true or false",
    }.items(),
)
def test_choices_and_ranges_come_from_the_types(key, allowed):
    assert [setting.allowed for setting in matching_settings(key)] == [allowed]
