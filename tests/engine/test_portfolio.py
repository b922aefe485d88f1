import pandas as pd
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.data.synthetic import synthetic_bars
from fxbt.feed.history.server import embedded_replay
from tests.engine.test_risk import flat_bars
from tests.helpers import load


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """ES in minutes and NQ in every third minute, alone and in one file."""
    folder = tmp_path_factory.mktemp("portfolio")
    es, nq = (synthetic_bars(6000, seed, 0).to_pandas() for seed in (1, 2))
    es.to_parquet(folder / "es.parquet")
    nq[::3].to_parquet(folder / "nq.parquet")
    pd.concat([es.assign(symbol="ESH1"), nq[::3].assign(symbol="NQH1")]).to_parquet(
        folder / "both.parquet"
    )
    return {name: folder / f"{name.lower()}.parquet" for name in ("ES", "NQ", "both")}


RULES = {"ES": "sma", "NQ": "breakout"}


def test_with_no_shared_limit_each_instrument_earns_what_it_does_alone(files, device_name):
    together = fxbt.backtest(files["both"], strategy=RULES, device=device_name)
    equity, summary = together.equity, together.summary
    for symbol, rule in RULES.items():
        alone = fxbt.backtest(files[symbol], instrument=symbol, strategy=rule).summary
        assert summary["instruments"][symbol] == alone["instruments"][symbol]
    assert (equity["equity"] - 100_000 == equity["pnl_ES"] + equity["pnl_NQ"]).all()
    assert together.fills["timestamp"].is_monotonic_increasing
    assert (summary["bars"], summary["final_position"]) == (6000, None)


def test_every_way_to_name_a_portfolio_gives_one_ledger(cli, files, tmp_path):
    rules = ("--strategy", "sma", "--strategy", "NQ=breakout", "--json")
    both = ("--instrument", "ES", "--instrument", "NQ")
    es, nq = (load(files[symbol], instrument={"symbol": symbol}) for symbol in RULES)
    with (
        embedded_replay(es, "tcp://127.0.0.1:*") as first,
        embedded_replay(nq, "tcp://127.0.0.1:*") as second,
    ):
        summaries = [
            cli("backtest", files["both"], *both, *rules, "--out", tmp_path).json(),
            cli("backtest", f"ES={files['ES']}", f"NQ={files['NQ']}", *rules).json(),
            cli("backtest", "--feed", first, "--feed", second, *both, *rules).json(),
        ]
    assert len({summary["ledger_sha256"] for summary in summaries}) == 1
    assert summaries[0]["title"] == "sma on ES; breakout on NQ"


def test_a_model_trades_its_own_instrument_beside_a_rule(files, synthetic_file, small_run):
    data = {"SYN": synthetic_file, "ES": files["ES"]}
    summary = fxbt.backtest(data, model=small_run, strategy="hold").summary
    alone = fxbt.backtest(synthetic_file, model=small_run).summary
    assert summary["instruments"]["SYN"] == alone["instruments"]["SYN"]
    assert summary["instruments"]["ES"]["fills"] == 2  # the second is where its data ends
    with pytest.raises(InputError, match="was not trained on ES, NQ"):
        fxbt.backtest(files["both"], model=small_run, strategy=RULES, instrument=["ES", "NQ"])


def test_margin_is_shared_and_goes_to_the_first_named():
    data = {"A": flat_bars([10] * 3), "B": flat_bars([10] * 3)}
    settings = {"account": {"cash": 1000, "max_position": 7, "margin_per_unit": 100}}
    last = fxbt.backtest(data, strategy="hold", settings=settings).equity.iloc[-1]
    assert (last["position_A"], last["position_B"]) == (7, 3)


def test_one_instruments_loss_flattens_the_other_but_never_in_the_past():
    data = {"A": flat_bars([100] * 5 + [50] * 7), "B": flat_bars([10, 11, 12], every="4h")}
    settings = {"account.cash": 100, "risk.max_drawdown": 0.2}
    exits = fxbt.backtest(data, strategy="hold", settings=settings).fills.query("reason == 'risk'")
    # The loss is known at 15:00, two hours into a bar of B.
    assert exits["timestamp"].dt.hour.tolist() == [15, 17]


def test_own_contracts_and_settings_for_one_instrument(files, tmp_path):
    (tmp_path / "mine.toml").write_text(
        "[contracts.FDAX]\ninstrument = { tick_size = 0.25, multiplier = 25 }\n"
        "costs.fee_per_unit = 1.5\n[contracts.ES]\ncosts.fee_per_unit = 0.5\n"
        "[portfolio.ES]\naccount.max_position = 3\n[account]\nmax_position = 2\n"
    )
    data = {"ES": files["ES"], "FDAX": files["NQ"]}
    found = fxbt.backtest(data, strategy="hold", config=tmp_path / "mine.toml").summary[
        "instruments"
    ]
    assert [(i["fees"], i["settings"]["instrument"]["multiplier"]) for i in found.values()] == [
        (1.5, 50),
        (3, 25),
    ]


@pytest.mark.parametrize(
    ("symbols", "settings", "message"),
    [
        (("ES", "USDJPY"), {}, "one instrument.currency, but ES has USD, USDJPY has JPY"),
        (("ES", "NQ"), {"portfolio.ES.account.cash": 5}, "cannot be set for one instrument"),
        (("ES", "NQ"), {"portfolio.ES.risk.stop": 5}, "did you mean risk.stop_ticks"),
    ],
)
def test_refusals(files, symbols, settings, message):
    with pytest.raises(InputError, match=message):
        fxbt.backtest(dict.fromkeys(symbols, files["ES"]), strategy="hold", settings=settings)


def test_settings_that_would_be_lost_are_warned_of(files, caplog):
    settings = {"portfolio.EZ.risk.stop_ticks": 5}
    summary = fxbt.backtest(
        files["ES"], instrument="ES", strategy="hold", settings=settings
    ).summary
    assert summary["warnings"] == ["the settings under portfolio.EZ match no instrument here"]
    fxbt.load(files["ES"], settings={"costs.spread_ticks": 9})
    assert "do not travel with bars" in caplog.text


def test_an_expiry_is_never_swapped_for_another(files):
    for data, instrument in (
        (files["both"], ["ESH1", "ESM1"]),
        ({"ESH1": files["ES"], "ESM1": files["NQ"]}, None),
    ):
        with pytest.raises(InputError, match="ESH1 and ESM1 are expiries of one future"):
            fxbt.backtest(data, strategy="hold", instrument=instrument)
    loaded = fxbt.load(files["both"], instrument="ES")
    assert fxbt.backtest(loaded, strategy="hold", instrument="esh1").summary["fills"] == 1
    with pytest.raises(InputError, match="has bars of ESH1, but only ESM1 was asked for"):
        fxbt.backtest(loaded, strategy="hold", instrument="ESM1")
