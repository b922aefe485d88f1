"""The FIX session layer, against an acceptor that misbehaves on cue."""

import json
import os
import ssl

import pytest

from tests.gateway.fake_fix import FakeFix
from tests.helpers import self_signed

pytestmark = pytest.mark.broker


def test_sequence_numbers_go_on_after_a_stop_with_no_resend(fix):
    fix.open()
    fix.trade(1)
    fix.stop()
    fix.start()
    fix.trade(2)
    numbers = [int(own[34]) for own in fix.broker.received]
    assert numbers == list(range(1, len(numbers) + 1))
    assert not fix.broker.of_type("2") and not fix.broker.of_type("4")


def test_a_garbled_fill_is_asked_for_again(fix):
    fix.config["fix"] |= {"status_requests": False, "position_requests": False}
    fix.open()
    fix.broker.garbles = 2
    fix.trade(2)
    fix.holds(2)
    assert len(fix.broker.of_type("2")) == len(fix.broker.orders) == 1


def test_a_resend_request_gets_a_gap_fill_and_no_order(fix):
    fix.open()
    fix.trade(2)
    fix.broker.send("2", (7, 1), (16, 0))
    (fill,) = fix.wait(lambda: fix.broker.of_type("4"))
    assert (fill[34], fill[43], fill[123]) == ("1", "Y", "Y") and int(fill[36]) > 3
    fix.trade(2)
    assert len(fix.broker.of_type("D")) == 1


def test_a_fill_that_the_broker_will_not_resend_is_found_by_a_query(fix):
    fix.open()
    fix.broker.resends, fix.broker.cut_at_order = False, "after"
    fix.trade(2)
    fix.holds(2)
    assert len(fix.broker.orders) == len(fix.broker.of_type("H")) == 1


def test_with_no_queries_an_order_of_unknown_fate_waits_for_a_person(fix):
    fix.config["fix"] |= {"status_requests": False, "position_requests": False}
    fix.config["fix"]["reset_on_logon"] = True
    fix.open()
    fix.broker.cut_at_order = "before"
    fix.close_bar(2)
    assert "has not answered" in fix.blocked_by("unanswered")
    assert not fix.broker.orders
    fix.restart("--adopt")
    fix.holds(2)


def test_a_number_that_is_too_low_ends_the_session(fix):
    fix.open()
    fix.trade(1)
    fix.stop()
    fix.broker.next_out = 1
    assert fix.launch().status() == 2
    assert "MsgSeqNum too low" in fix.process.text and "fix.reset_at" in fix.process.text
    stored = json.loads((path := fix.folder / "fix-session.json").read_text())
    path.write_text(json.dumps(stored | {"began_ns": stored["began_ns"] - 86_400 * 10**9}))
    fix.config["fix"]["reset_at"] = "17:00:00"
    fix.start()
    assert [fix.broker.of_type("A")[-1][tag] for tag in (34, 141)] == ["1", "Y"]


def test_a_silent_broker_is_tested_and_then_dropped(fix):
    fix.config["fix"]["heartbeat_s"] = 1
    fix.config["execution"]["reconcile_s"] = 600
    fix.start()
    fix.broker.send("1", (112, "there?"))
    fix.wait(lambda: {own.get(112) for own in fix.broker.of_type("0")} == {"there?", None})
    asked, fix.broker.is_silent = len(fix.broker.of_type("1")), True
    fix.process.said("gone silent")
    assert len(fix.broker.of_type("1")) > asked


def test_a_malformed_report_is_rejected_and_the_session_goes_on(fix):
    fix.open()
    fix.trade(1)
    ours = (11, fix.broker.orders[0].ref), (37, 1), (17, "x"), (150, "F"), (39, 2), (14, 1)
    fix.broker.send("8", *ours, (32, "NaN"), (31, 100))
    assert fix.wait(lambda: fix.broker.of_type("3"))[0][371] == "32"
    fix.trade(2)
    fix.holds(2)


def test_a_wrong_password_is_refused_once_and_never_shown(fix):
    fix.broker.password = "right"
    fix.config["fix"] |= {"username": "me", "password_variable": "FIX_WORD"}
    assert fix.launch().status() == 2 and "FIX_WORD" in fix.process.text
    assert fix.launch(env=os.environ | {"FIX_WORD": "hunter2"}).status() == 2
    assert "refused the logon: bad password ***" in fix.process.text
    assert len(fix.broker.connections) == 1
    assert not any(b"hunter2" in path.read_bytes() for path in fix.folder.iterdir())
    fix.start(env=os.environ | {"FIX_WORD": "right"})


def test_a_production_logon_needs_the_flag_whatever_the_config_says(fix):
    fix.broker.logon_fields = [(464, "N")]
    assert fix.launch().status() == 2 and "--real-money" in fix.process.text


def test_tls_checks_the_broker_and_shows_our_certificate(desk_at, tmp_path):
    for name in ("broker", "client"):
        self_signed(tmp_path / name)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.pem")
    context.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    context.verify_mode = ssl.CERT_REQUIRED
    desk = desk_at(FakeFix(context))
    desk.config["fix"] |= {"tls": True, "certificate_file": "client.pem", "key_file": "client.key"}
    assert desk.launch().status() == 2 and "its certificate" in desk.process.text
    assert not desk.broker.received
    desk.config["fix"]["ca_file"] = "broker.pem"
    desk.open()
    desk.trade(1)
    desk.holds(1)
