"""The registry says what is true of each architecture."""

import pytest
import torch

from fxbt.configs.architectures import ARCHITECTURES
from fxbt.configs.layers import setting_types, user_layer
from fxbt.export.runtimes import RUNTIMES
from tests.model.architectures.conftest import network, normal

OTHER_VALUES = {"window_bars": 5, "encoder_width": 12, "heads": 3, "veto": 50, "tail_share": 0.2}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_entry_names_real_settings_runtimes_and_a_preset(name):
    spec = ARCHITECTURES[name]
    assert set(spec.settings) <= set(setting_types()) and set(spec.runtimes) <= set(RUNTIMES)
    assert spec.network is None or user_layer([name])["network.architecture"] == name


@pytest.mark.parametrize("name", [name for name, spec in ARCHITECTURES.items() if spec.network])
def test_a_network_reads_the_settings_that_are_listed_for_it_and_no_others(name):
    def q_values(**values):
        module = network(name, **values)
        with torch.no_grad():
            return module(normal(80, module.shape.features), torch.zeros(module.state_size))[0]

    usual = q_values()
    read = {f"network.{k}" for k, v in OTHER_VALUES.items() if not q_values(**{k: v}).equal(usual)}
    assert read == {key for key in ARCHITECTURES[name].settings if key.startswith("network.")}
