"""One model for several instruments."""

import pyarrow.compute as pc
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.data.synthetic import synthetic_bars

SETTINGS = {
    "features.columns": ["signal"],
    "actions.orders": ["market"],
    "train.updates": 300,
    "portfolio.BIG.costs.fee_per_unit": 5,
    "portfolio.BIG.instrument.tick_size": 2.5,
}


def scaled(bars, factor):
    for name in ("open", "high", "low", "close"):
        bars = bars.set_column(bars.column_names.index(name), name, pc.multiply(bars[name], factor))
    return bars


DATA = {"NQ": synthetic_bars(9000, 1, 0.5), "BIG": scaled(synthetic_bars(6000, 2, 0.5), 10)}


def test_each_instrument_keeps_its_own_terms(tmp_path, device_name):
    data = DATA | {"BIG": scaled(synthetic_bars(9000, 2, 0.5), 10)}
    run = fxbt.train(data, out=tmp_path, config="smoke", settings=SETTINGS, device=device_name)
    assert run.summary["training"]["end"] == run.summary["validation"]["start"]
    assert (run.summary["training"]["bars"], run.summary["beats_luck"]) == (2 * (7200 - 64), True)
    model, later = (
        fxbt.export(run, out=tmp_path / "m.onnx"),
        scaled(synthetic_bars(3000, 3, 0.5), 10),
    )
    both = fxbt.backtest(
        {"NQ": synthetic_bars(3000, 4, 0.5), "BIG": later}, model=model, device=device_name
    )
    instruments = both.summary["instruments"]
    assert {s: i["settings"]["costs"]["fee_per_unit"] for s, i in instruments.items()} == {
        "NQ": 2.25,
        "BIG": 5,
    }
    assert all(instrument["net_pnl"] > 0 for instrument in instruments.values())
    alone = fxbt.backtest(later, model=run, instrument="BIG", device=device_name).summary
    assert alone["net_pnl"] == instruments["BIG"]["net_pnl"]
    unseen = fxbt.backtest(later, model=run, instrument="ES").summary
    assert any("was not trained on this market" in warning for warning in unseen["warnings"])


def test_an_instrument_that_ends_early_is_only_trained_on(tmp_path):
    summary = fxbt.train(
        DATA, out=tmp_path, config="smoke", settings=SETTINGS | {"train.updates": 2}
    ).summary
    assert "BIG is not validated on: it has too few bars in that span" in summary["warnings"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("account.max_position", 4, "different numbers of levels"),
        ("data.bars", "5m", "60 s and 300 s bars"),
        ("train.discount", 0.5, "their train settings differ"),
    ],
)
def test_instruments_must_be_alike(tmp_path, key, value, message):
    with pytest.raises(InputError, match=message):
        fxbt.train(DATA, out=tmp_path, settings=SETTINGS | {f"portfolio.BIG.{key}": value})
