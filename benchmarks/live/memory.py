"""The resident memory of `fxbt paper` over ten million messages of one bar each."""

import os
import time
from pathlib import Path

import fxbt
from benchmarks.live import rig
from fxbt.api.results import Bars
from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream.playback import Player, bar_tape
from fxbt.feed.stream.retransmit_buffer import DiskRetransmitBuffer
from fxbt.feed.stream.server import StreamServer, Topic

MESSAGES, READINGS = 10_000_000, 10


def run(folder: Path) -> None:
    market, model = rig.market(MESSAGES), rig.agent(folder)
    expected = fxbt.backtest(Bars(market), model=model, device="cpu").summary["ledger_sha256"]
    tape = bar_tape(market)
    server = StreamServer(
        rig.LOOPBACK, ServerKeys(), {"SYN": Topic(DiskRetransmitBuffer(), tape.description)}, 1
    )
    paper, player = rig.Paper(server.endpoint, model, folder / "paper"), Player(tape, 1)
    server.wait_for(1)
    statm, started_s = Path(f"/proc/{paper.process.pid}/statm"), time.perf_counter()
    for first in range(0, MESSAGES, MESSAGES // READINGS):
        sent = first + MESSAGES // READINGS
        # As fast as they can be sent, so many are dropped and have to be recovered.
        for close_ns in market.series.bars["close_ns"][first:sent].tolist():
            server.send(b"SYN", player.message(close_ns))
        while server.acknowledged < sent:
            paper.orders()  # raises if the session has died
            time.sleep(0.1)
        resident_mb = int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        print(f"  after {sent:>10,} messages: {resident_mb:.1f} MB", flush=True)
    rate = MESSAGES / (time.perf_counter() - started_s)
    server.end(1)
    server.close()
    summary = paper.summary()
    assert summary["ledger_sha256"] == expected
    journal_gb = (folder / "paper" / "journal.bin").stat().st_size / 1e9
    print(
        f"{rate:,.0f} messages/s, {summary['paper']['recovered']:,} of them recovered; "
        f"a journal of {journal_gb:.1f} GB; the ledger equals the backtest's"
    )
