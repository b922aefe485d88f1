"""Local stand-ins for Databento and for three exchanges, which their real clients talk to."""

import base64
import hashlib
import json
import socket
import threading
import time
from contextlib import suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import databento_dbn as dbn
import numpy as np
import pyarrow as pa

KEY = "db-" + "s3cr3t" * 4 + "abcde"
MINUTE_MS, HOUR_MS = 60_000, 3_600_000


def ms(text):
    return int(np.datetime64(text, "ms").astype(np.int64))


def price_at(time_ms):
    return 15_000 + round(40 * np.sin(time_ms / 7e6)) + time_ms // 1000 % 7


class Server:
    """`mishaps` are used up one to a request for data: a reply's status, headers and body."""

    def __init__(self, tls=None):
        self.requests, self.mishaps, self.is_down = [], [], False
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                parts = urlsplit(self.path)
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                query = dict(parse_qsl(parts.query) + parse_qsl(sent))
                owner.requests.append((parts.path, query, time.monotonic()))
                reply = (503, {}, "down") if owner.is_down else owner.reply(parts.path, query, self)
                status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def asked(self, ending):
        return [query for path, query, _ in self.requests if path.endswith(ending)]

    def or_mishap(self, reply):
        mishap = self.mishaps.pop(0) if self.mishaps else None
        return mishap(reply) if callable(mishap) else mishap or reply

    def close(self):
        self._http.shutdown()
        self._http.server_close()


class Exchanges(Server):
    """Binance gives the first rows from a time, OKX the last of a window, Kraken the last 720."""

    def __init__(self):
        self.listed_ms, self.holes, self.frozen_ms = ms("2023-01-20"), [], ms("2023-03-02T10:20:30")
        super().__init__()

    @property
    def now_ms(self):
        return self.frozen_ms or time.time_ns() // 10**6

    def times(self, first_ms, last_ms, step_ms):
        first_ms = -(-max(first_ms, self.listed_ms) // step_ms) * step_ms
        every = range(first_ms, min(last_ms, self.now_ms) + 1, step_ms)
        return [at for at in every if not any(low <= at < high for low, high in self.holes)]

    def candle(self, at, step_ms):
        close = price_at(at) + (0 if at + step_ms <= self.now_ms else 500)  # it has yet to settle
        return [str(own) for own in (price_at(at), close + 2, price_at(at) - 2, close, 3)]

    def reply(self, path, query, _):
        step = query.get("interval") or query.get("bar") or "1m"
        step_ms = {"1s": 1000, "1m": MINUTE_MS, "1": MINUTE_MS}.get(step, HOUR_MS)
        if path.startswith("/api/v5/"):
            return self._okx(path, query, step_ms)
        if path.startswith("/0/public/"):
            return {"error": [], "result": self._kraken(path, step_ms)}
        return self._binance(path, query, step_ms)

    def _binance(self, path, query, step_ms):
        if path.endswith("/time"):
            return {"serverTime": self.now_ms}
        if path.endswith("/exchangeInfo"):
            filters = [{"filterType": "PRICE_FILTER", "tickSize": "0.01"}]
            market = {"quoteAsset": "USDT", "status": "TRADING", "filters": filters}
            if path.startswith("/fapi"):
                market |= {"contractType": "PERPETUAL", "marginAsset": "USDT"}
            coins = () if path.startswith("/dapi") else ("BTC", "ETH")
            return {"symbols": [market | {"symbol": f"{c}USDT", "baseAsset": c} for c in coins]}
        first_ms, limit = int(query["startTime"]), min(int(query["limit"]), 1000)
        if path.endswith("/fundingRate"):
            times = self.times(first_ms, int(query["endTime"]), 8 * HOUR_MS)[:limit]
            rate = {"symbol": query["symbol"], "fundingRate": "0.0001"}
            return self.or_mishap([rate | {"fundingTime": at + 3} for at in times])
        times = self.times(first_ms, first_ms + 10**5 * step_ms, step_ms)[:limit]
        return self.or_mishap([[at, *self.candle(at, step_ms)] for at in times])

    def _okx(self, path, query, step_ms):
        if path.endswith("/time"):
            data = [{"ts": str(self.now_ms)}]
        elif path.endswith("/instruments"):
            swap = {
                "instId": "BTC-USDT-SWAP",
                "instType": "SWAP",
                "uly": "BTC-USDT",
                "state": "live",
            }
            swap |= {"settleCcy": "USDT", "ctType": "linear", "ctVal": "0.01", "tickSz": "0.1"}
            data = [swap] if query["instType"] == "SWAP" else []
        else:
            is_funding = path.endswith("funding-rate-history")
            window = int(query["before"]) + 1, int(query["after"]) - 1
            times = self.times(*window, 8 * HOUR_MS if is_funding else step_ms)
            # It takes a larger limit without complaint, and then sends fewer.
            times = times[::-1][: min(int(query["limit"]), 100)]
            rate = {"instId": query["instId"], "realizedRate": "0.0001"}
            data = [
                rate | {"fundingTime": str(at)}
                if is_funding
                else [str(at), *self.candle(at, step_ms), "3", "3", "1"]
                for at in times
            ]
        return {"code": "0", "msg": "", "data": data}

    def _kraken(self, path, step_ms):
        if path.endswith("/Time"):
            return {"unixtime": self.now_ms // 1000}
        if path.endswith("/Assets"):
            assets = {"XXBT": "XBT", "ZUSD": "USD"}
            return {
                key: {"altname": own, "decimals": 8, "status": "enabled"}
                for key, own in assets.items()
            }
        if path.endswith("/AssetPairs"):
            pair = {"altname": "XBTUSD", "base": "XXBT", "quote": "ZUSD", "pair_decimals": 1}
            return {"XXBTZUSD": pair | {"lot_decimals": 8, "status": "online"}}
        times = self.times(0, self.now_ms, step_ms)[-720:]
        return {
            "XXBTZUSD": [[at // 1000, *self.candle(at, step_ms)[:4], "0", "3", 1] for at in times]
        }


def ohlcv(time_ns, instrument=1, rtype=dbn.RType.OHLCV_1M):
    price = price_at(time_ns // 10**6) * 10**9
    return dbn.OHLCVMsg(
        rtype, 1, instrument, time_ns, price, price + 10**9, price - 10**9, price, 5
    )


class DatabentoHistory(Server):
    """It has a minute's bar for every hour from 20 January 2023, at a cent each."""

    FIRST_NS, HOUR_NS = ms("2023-01-20") * 10**6, HOUR_MS * 10**6

    def __init__(self, tls):
        self.end = "2023-03-02T10:00:30.000000000Z"
        super().__init__(tls)

    def reply(self, path, query, request):
        given = base64.b64decode(request.headers["Authorization"].split()[1]).decode()[:-1]
        if given != KEY:
            return 401, {}, {"detail": f"Authentication failed for {given}."}
        if path.endswith("get_dataset_range"):
            return {"start": "2010-06-06T00:00:00.000000000Z", "end": self.end}
        if query["symbols"] == "NQZ1":
            words = {"message": "None of the symbols could be resolved", "docs": None}
            return 422, {}, {"detail": {"case": "symbology_invalid_request", **words}}
        start_ns, end_ns = int(query["start"]), int(query["end"])
        first_ns = -(-max(start_ns, self.FIRST_NS) // self.HOUR_NS) * self.HOUR_NS
        times = range(first_ns, end_ns, self.HOUR_NS) if query["symbols"] == "NQH3" else ()
        if path.endswith("get_cost"):
            return len(times) / 100
        days = {"start_date": date(2022, 1, 1), "end_date": date(2024, 1, 1), "symbol": "1"}
        mapping = SimpleNamespace(raw_symbol="NQH3", intervals=[SimpleNamespace(**days)])
        kinds = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema(query["schema"])
        head = dbn.Metadata(
            query["dataset"], start_ns, *kinds, ["NQH3"], mappings=[mapping], end=end_ns
        )
        content = bytes(head) + b"".join(bytes(ohlcv(at)) for at in times)
        return self.or_mishap(pa.compress(content, "zstd", asbytes=True))


class DatabentoLive:
    """A live gateway, whose `log` of records a subscription can replay from a time."""

    def __init__(self):
        self.log, self.subscriptions, self.error = [], [], None
        self.contracts = {"NQ.v.0": ("NQH7", 1), "ES.v.0": ("ESH7", 2)}
        self.peer, self.is_down, self._lock = None, False, threading.RLock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                peer = self._listener.accept()[0]
                with suppress(OSError, StopIteration):
                    self._serve(peer)
                if peer is not self.peer:
                    peer.close()

    def _serve(self, peer):
        if self.is_down:
            return
        lines = (line.strip() for line in peer.makefile())
        peer.sendall(b"lsg_version=test\ncram=challenge\n")
        auth = dict(pair.split("=", 1) for pair in next(lines).split("|"))["auth"]
        if not auth.startswith(hashlib.sha256(f"challenge|{KEY}".encode()).hexdigest()):
            return peer.sendall(b"success=0|error=Authentication failed.\n")
        peer.sendall(b"success=1|session_id=1\n")
        asked = dict(pair.split("=", 1) for pair in next(lines).split("|"))
        assert next(lines).startswith("start_session")
        now_ns, stype = time.time_ns(), dbn.SType(asked["stype_in"])
        with self._lock:
            self.peer = peer
            self.say(dbn.Metadata("GLBX.MDP3", now_ns, None, dbn.SType.INSTRUMENT_ID, None))
            for symbol in asked["symbols"].split(","):
                if symbol not in self.contracts:
                    code = dbn.ErrorCode.SYMBOL_RESOLUTION_FAILED
                    return self.say(dbn.ErrorMsg(now_ns, f"Failed to resolve {symbol}", True, code))
                contract, number = self.contracts[symbol]
                names = stype, symbol, dbn.SType.RAW_SYMBOL, contract
                self.say(dbn.SymbolMappingMsg(1, number, now_ns, *names, 0, 0))
            if "start" in asked:
                self.heartbeat(now_ns)
                self.say(*(own for own in self.log if own.ts_event >= int(asked["start"])))
                self.say(dbn.SystemMsg(now_ns, "Finished replay", dbn.SystemCode.REPLAY_COMPLETED))
            self.subscriptions.append(asked)

    def say(self, *records):
        with self._lock, suppress(OSError):
            if self.peer:
                self.peer.sendall(b"".join(map(bytes, records)))

    def publish(self, *records):
        with self._lock:
            self.log += records
            self.say(*records)

    def heartbeat(self, time_ns):
        self.say(dbn.SystemMsg(time_ns, "Heartbeat", dbn.SystemCode.HEARTBEAT))

    def cut(self):
        with self._lock, suppress(OSError):
            peer, self.peer = self.peer, None
            if peer:
                peer.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
