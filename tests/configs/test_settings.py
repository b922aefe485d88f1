import pytest

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import checked, resolve, user_layer
from fxbt.core.errors import InputError


def test_later_layers_win(tmp_path):
    config = tmp_path / "mine.toml"
    config.write_bytes("[train]\r\nupdates = 7\r\nbatch = 9 # café\r\n".encode("utf-16"))
    settings = resolve(user_layer(["smoke", config], {"train.batch": "11"}))
    assert (settings.network.width, settings.train.updates, settings.train.batch) == (16, 7, 11)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("account.cash", "1_000_000", 1e6),
        ("costs.fee_rate", "1e-4", 1e-4),
        ("instrument.tick_size", ".25", 0.25),
        ("instrument.symbol", "6E", "6E"),
        ("instrument.symbol", "1234", "1234"),
        ("actions.levels", "9", 9),
        ("actions.orders", '["market", "limit"]', ("market", "limit")),
        ("actions.orders", "market", ("market",)),
        ("actions.offsets_ticks", "[0,1]", (0, 1)),
        ("features.columns", "a,7", ("a", "7")),
    ],
)
def test_values_as_typed_after_set(key, text, value):
    assert checked({key: text}) == {key: value}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train.update": 1}, "unknown setting train.update; did you mean train.updates"),
        ({"cost": {"fee_rate": 1}}, "did you mean costs.fee_rate"),
        ({"train.updates": "many"}, "train.updates cannot be 'many'"),
        ({"account.cash": float("nan")}, "account.cash cannot be nan"),
        ({"costs.slippage_ticks": 0.3}, "multiple of 0.5"),
        ({"data.stamp": "end"}, "choose from 'open', 'close'"),
        ({"account.max_position": 1.5}, "not a whole number of lots"),
        ({"actions.orders": "limit,limit"}, "twice"),
        ({"data.timezone": "Mars/Base"}, "America/New_York"),
    ],
)
def test_bad_settings(values, message):
    with pytest.raises(InputError, match=message):
        resolve(checked(values))


@pytest.mark.parametrize(
    ("symbol", "tick_value"),
    {"ES": 12.5, "MES": 1.25, "NQ": 5, "6E": 6.25, "CL": 10, "ZN": 15.625, "GC": 10}.items(),
)
def test_contract_tick_values(symbol, tick_value):
    instrument = resolve(contract_layer(symbol, {})).instrument
    assert instrument.tick * int(instrument.multiplier) == tick_value
