"""The gateway's parts, with no processes."""

import itertools
import random
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import replace

import fxbt
from fxbt.feed.orders import Intent, WorkingOrderInfo
from fxbt.gateway.book import Book, Hold
from fxbt.gateway.config import read_config
from fxbt.gateway.contracts import Contract, Contracts
from fxbt.gateway.fix import codec, reports
from fxbt.gateway.fix.store import SequenceStore
from fxbt.gateway.planner import Planner
from fxbt.gateway.records import Amended, Basis, Executed, Reported, Sent, Terms
from fxbt.gateway.status import read_status
from fxbt.gateway.summary import summarise
from tests.gateway.desk import STOCK, toml
from tests.gateway.fake_fix import framed

STORED = Path(__file__).parent / "stored" / "gateway-v1"
D, XYZ = Decimal, Contract("XYZ", "XYZ")
BASIS = Basis(0, D(100), "", "", 0, 0, None)
FIX = {"port": 1, "sender_comp_id": "A", "target_comp_id": "B", "test": True}
CONFIG = {"account": "DU1", "fix": FIX, "symbols": {"XYZ": STOCK}}
INTENT = Intent(
    contract="XYZ",
    time=1_678_000_000 * 10**9,  # 5 March 2023
    close=100,
    position=0,
    target=0,
    order_type="market",
    max_position=5,
    model="",
    reason="signal",
    tick_size=0.25,
    bar_ns=60 * 10**9,
    point_value=1,
    slippage_ticks=0,
)


def planner(held, hold=None, entry=None, **given):
    return Planner(replace(INTENT, **given), D(1), D(held), D(100), None, entry, hold)


def said(plan):
    return {purpose: str(terms) for purpose, terms in plan.items()}


def working(number, role, quantity, **given):
    usual = dict.fromkeys(("limit", "stop", "group", "stop_loss", "take_profit", "trail"))
    return WorkingOrderInfo(number, role, quantity, good="cancel", **usual | given)


def test_news_of_an_order_counts_the_same_in_any_order_and_any_number_of_times():
    news = [
        Reported("a", "working"),
        Executed("a", "1", D(1), D(100), 0, D(2)),
        Reported("a", "working", "a.1", D(1), D(100)),
        Executed("a", "2", D(2), D(103), 0, D(4)),
        Reported("a", "cancelled", "", D(3), D(102)),
    ]
    for order_of_news in itertools.permutations(news):
        book = Book()
        book.apply(Sent("a", "", XYZ, "target", Terms(D(-2), "day", D(99)), BASIS))
        book.apply(Amended("a", "a.1", "", Terms(D(-5), "day", D(99)), BASIS))
        order = book.orders["a"]
        for event in order_of_news * 2:
            if order.is_news(event):
                book.apply(event)
        position = book.positions[XYZ]
        assert (order.state, order.terms.quantity, order.pending) == ("cancelled", -5, None)
        assert (position.quantity, position.cost_today, book.fees_today) == (-3, -306, 6)
        assert not book.open_orders()


def test_a_bust_takes_its_fill_back():
    book = Book()
    book.apply(Sent("a", "", XYZ, "target", Terms(D(2), "day"), BASIS))
    fill, bust = Executed("a", "1", D(2), D(100), 0), Executed("a", "2", D(0), D(0), 0, None, "1")
    for event in (fill, Reported("a", "filled", "", D(2), D(100)), bust):
        book.apply(event)
    assert not book.held() and not book.open_orders() and not book.orders["a"].is_news(fill)


@pytest.mark.parametrize(
    ("held", "kind", "has_had_its_turn", "expected"),
    [
        (1, "limit", False, "buy 2 limit 99.5 day"),
        (2, "limit", True, "buy 1 limit 99.5 day"),
        (-1, "limit", False, "buy 2 market day"),  # an earlier limit was missed
        (4, "limit", False, "sell 1 market day"),
        (1, "ioc", False, "buy 2 limit 99.5 ioc"),
        (2, "ioc", True, None),
        (3, "limit", False, None),
    ],
)
def test_only_the_step_that_the_simulator_has_yet_to_take_waits_for_its_price(
    held, kind, has_had_its_turn, expected
):
    made = planner(held, position=1, target=3, order_type=kind, limit=99.5)
    assert said(made.toward_target(has_had_its_turn)).get("target") == expected


@pytest.mark.parametrize(("target", "expected"), [(3, None), (0, "sell 2 market day")])
def test_a_stop_that_partly_filled_is_not_undone_and_does_not_delay_an_exit(target, expected):
    made = planner(2, Hold({"stop_loss": D(-1)}), position=3, target=target)
    assert said(made.toward_target(False)).get("target") == expected


def test_stops_never_cover_more_than_is_held_and_the_nearest_come_first():
    legs = [working(1, "stop_loss", -2, stop=97), working(2, "stop_loss", -2, stop=90)]
    made = planner(3, position=4, target=4, stop_loss=95, working=legs)
    assert said(made.exits("stop_loss", D(3))) == {
        "stop_loss 1": "sell 2 stop 97 gtc",
        "stop_loss": "sell 1 stop 95 gtc",
    }
    short = planner(-2, entry=D("100.1"), position=4, target=-2, stop_loss=95, stop_distance=5)
    assert said(short.exits("stop_loss", D(-2))) == {"stop_loss": "buy 2 stop 105 gtc"}


def test_a_fill_of_one_entry_withdraws_its_group_and_entries_keep_to_the_most_held():
    entries = [
        working(1, "entry", 3, stop=103, group=7),
        working(2, "entry", -3, stop=97, group=7),
        working(3, "entry", 3, limit=95),
    ]
    assert said(planner(1, Hold({"entry 1": D(1)}), working=entries).entries()) == {
        "entry 1": "buy 2 stop 103 gtc",
        "entry 3": "buy 2 limit 95 gtc",
    }


def configured(tmp_path, text, broker="fix"):
    (tmp_path / "gateway.toml").write_text(text)
    return read_config(tmp_path / "gateway.toml", broker)


def test_a_month_comes_from_the_feed_or_else_from_the_schedule(tmp_path):
    rolls = {"2022-12-08": "2023-03", "2023-03-09": "2023-06"}
    symbols = {"NQ": {"rolls": rolls}, "ES": {"symbol": "ES{code}{yy}"}}
    contracts = Contracts(configured(tmp_path, toml(CONFIG | {"symbols": symbols})))
    later = replace(INTENT, time=INTENT.time + 4 * 86_400 * 10**9)
    assert [str(contracts.current("NQ", own)) for own in (INTENT, later)] == [
        "NQ 202303",
        "NQ 202306",
    ]
    assert str(contracts.current("NQ", replace(INTENT, contract="NQZ3"))) == "NQ 202312"
    named = contracts.current("ES", replace(INTENT, contract="ESH4"))
    assert named == contracts.identify("ESH24", "202403", "FUT", "") == Contract("ES", "ESH24")
    assert contracts.identify("ESH24-ESM24", "", "", "").symbol == ""
    with pytest.raises(fxbt.InputError, match="does not name the month of ES"):
        contracts.current("ES", INTENT)


@pytest.mark.parametrize(
    ("changed", "flags", "cause"),
    [
        (
            {"limits": {"max_positon": 1}},
            {},
            "limits: unknown key 'max_positon'; did you mean max_position",
        ),
        ({"symbols": {"XYZ": {"colar": 1}}}, {}, "did you mean collar"),
        ({"limits": {"max_position": -1}}, {}, "limits.max_position: expected float > 0"),
        ({"limits": {"restricted": ["XZY"]}}, {}, "unknown XZY"),
        ({"symbols": {"NQ": {"rolls": {"2023-03-09": "June"}}}}, {}, "give a month"),
        ({"symbols": {"A": {"symbol": "X"}, "B": {"symbol": "X"}}}, {}, "are one contract"),
        ({"symbols": {}}, {}, "names no instrument"),
        ({"timezone": "Chicago"}, {}, "America/Chicago"),
        ({"account": "A\x0158=x"}, {}, "account: give 1 to 64 ASCII"),
        ({"fix": FIX | {"test": False}}, {}, "--real-money"),
        ({"account": "U1"}, {"broker": "ib"}, "not a paper account"),
        ({"ib": {"port": 7496}}, {"broker": "ib"}, "not a paper account"),
        (
            {"limits": {"max_position": 1}},
            {"real_money": True},
            "max_order_size, max_order_value, max_daily",
        ),
        ({"fix": FIX | {"host": "broker.invalid"}}, {}, "would not be encrypted"),
        ({}, {"orders": "tcp://paper.invalid:1"}, "could trade the account"),
        ({}, {"out": "."}, "has other files"),
        ({}, {"broker": "IB"}, "unknown broker"),
    ],
)
def test_what_is_unsafe_or_mistyped_is_refused_before_any_connection(
    tmp_path, monkeypatch, changed, flags, cause
):
    from fxbt.api import gateway

    monkeypatch.setattr(gateway, "_run", lambda *_: pytest.fail("it would have connected"))
    monkeypatch.chdir(tmp_path)
    Path("gateway.toml").write_text(toml(CONFIG | changed))
    usual = {"orders": "tcp://127.0.0.1:1", "broker": "fix", "config": "gateway.toml", "out": "out"}
    with pytest.raises(fxbt.InputError, match=cause):
        fxbt.gateway(**usual | flags)


def test_the_decoder_finds_whole_messages_however_they_are_cut_or_garbled():
    good = [framed([(35, "0"), (34, seq), (58, "8=FIX")]) for seq in range(3)]
    bad = [good[0].replace(b"34=0", b"34=9"), b"8=FIX.4.4\x019=99999999\x01", b"noise"]
    stream, dice = b"".join(itertools.chain(*zip(bad, good, strict=True))), random.Random(0)
    for _ in range(50):
        decoder, cuts = codec.Decoder(), [0, *sorted(dice.sample(range(len(stream)), 9)), None]
        found = [
            own for ends in itertools.pairwise(cuts) for own in decoder.feed(stream[slice(*ends)])
        ]
        assert [own.count(34) for own in found] == [0, 1, 2]


def test_a_position_at_the_start_of_the_day_is_not_taken_for_the_present_one():
    (message,) = codec.Decoder().feed(framed([(35, "AP"), (702, 1), (703, "SOD"), (704, 3)]))
    with pytest.raises(codec.FieldError):
        reports.position_of(message)


def test_a_number_is_never_used_twice_after_a_crash(tmp_path):
    used = []
    for count in (1, 250, 99, 101):
        store = SequenceStore(tmp_path)
        used += [store.take() for _ in range(count)]
    assert used == sorted(set(used))


def test_a_folder_of_version_1_opens():
    summary = summarise(STORED, write=False)
    assert (summary.orders, summary.positions) == (
        {"filled": 2, "cancelled": 1, "working": 1},
        {"XYZ": -1},
    )
    assert summary.slippage[0].implied_settings == {
        "costs.slippage_ticks": 1,
        "costs.fee_per_unit": 2,
    }
    assert read_status(STORED).working[0].stop == 105
    assert SequenceStore(STORED).next_out > 1


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.replace('"quantity":"2', '"quantity":"1', 1), "was edited"),
        (lambda text: "".join(text.splitlines(True)[1:]), "line 1: does not follow"),
        (lambda text: text.replace('"version":1', '"version":2', 1), "upgrade fxbt"),
        (lambda text: text.replace("\n", "\n\0", 1), "line 2: is damaged"),
    ],
)
def test_an_edited_audit_trail_is_refused(tmp_path, edit, cause):
    path = shutil.copytree(STORED, tmp_path / "copy") / "audit.jsonl"
    path.write_text(edit(path.read_text()))
    with pytest.raises(fxbt.FormatError, match=cause):
        summarise(path.parent, write=False)
