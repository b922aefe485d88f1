"""Runs QuickFIX's example acceptor. As a program, this file is what runs beside it.

The acceptor listens on every interface, so it gets a network namespace of its own. A Unix socket
leads into that, and a proxy on loopback leads to the socket.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

INSTALLED = Path(sys.prefix) / "quickfix"
PORT = 15001
SETTINGS = f"""[DEFAULT]
ConnectionType=acceptor
SocketAcceptPort={PORT}
SocketNodelay=Y
StartTime=00:00:00
EndTime=00:00:00
NonStopSession=Y
FileStorePath=store
UseDataDictionary=Y
DataDictionary={INSTALLED}/FIX44.xml
[SESSION]
BeginString=FIX.4.4
SenderCompID=EXEC
TargetCompID=FXBT
"""


class Relay:
    """Passes each connection on to whatever `dial` connects to."""

    def __init__(self, listener, dial):
        self._listener, self._dial, self._open = listener, dial, []
        self.is_swallowing = [False, False]  # what goes there, and what comes back
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                ends = near, self._dial()
                for end in ends:
                    if end.family == socket.AF_INET:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._open.append(ends)
                for way in (0, 1):
                    threading.Thread(target=self._pump, args=(ends, way), daemon=True).start()

    def _pump(self, ends, way):
        with suppress(OSError):
            while data := ends[way].recv(1 << 16):
                if not self.is_swallowing[way]:
                    ends[1 - way].sendall(data)
        self._shut(ends)

    def _shut(self, ends):
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut(self):
        ended, self._open = self._open, []
        for ends in ended:
            self._shut(ends)
        self.is_swallowing = [False, False]

    def close(self):
        self._shut([self._listener])
        self.cut()


def _unix(folder):
    """The socket's address by way of a descriptor, since a test's folder has too long a name."""
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}/link"


class QuickFix:
    name = "fix"

    def __init__(self, folder):
        folder.mkdir()
        (folder / "acceptor.cfg").write_text(SETTINGS)
        self._log = folder / "log"
        isolated = ["unshare", "--net", *["--map-root-user"] * (os.getuid() != 0)]
        with self._log.open("w") as log:
            command = [*isolated, sys.executable, __file__]
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while not (folder / "link").exists():
            assert self._process.poll() is None, self._log.read_text()
            time.sleep(0.01)
        listener, self._address = socket.create_server(("127.0.0.1", 0)), _unix(folder)
        self.port, self.relay = listener.getsockname()[1], Relay(listener, self._dial)

    def _dial(self):
        link = socket.socket(socket.AF_UNIX)
        link.connect(self._address)
        return link

    def config(self):
        """The acceptor fills a limit order at its price, and takes nothing else."""
        ids = {"sender_comp_id": "FXBT", "target_comp_id": "EXEC"}
        queries = {"position_requests": False, "status_requests": False}
        return {"port": self.port, "test": True, **ids, **queries}

    def messages(self, direction):
        """Those that its log shows as incoming or outgoing."""
        lines = self._log.read_text().splitlines()
        found = (after for line, after in pairwise(lines) if direction in line)
        bodies = (line.strip()[1:-1] for line in found if line.endswith(")") and "\1" in line)
        pairs = ((pair.split("=", 1) for pair in body.split("\1") if pair) for body in bodies)
        return [{int(tag): value for tag, value in each} for each in pairs]

    def fills(self):
        """Its own account of what it filled, by sequence number, so that a resend counts once."""
        reports = (own for own in self.messages("outgoing") if own[35] == "8")
        return [own for _, own in sorted({int(own[34]): own for own in reports}.items())]

    @property
    def position(self):
        return sum(float(own[32]) * (1 if own[54] == "1" else -1) for own in self.fills())

    def close(self):
        self.relay.close()
        self._process.kill()
        self._process.wait()


def _die_with_parent():
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)


def _inside():
    _die_with_parent()
    with socket.socket() as any_socket:  # SIOCSIFFLAGS, as in: ip link set lo up
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
    acceptor = subprocess.Popen(
        [INSTALLED / "executor", "acceptor.cfg"],
        env={"LD_LIBRARY_PATH": str(INSTALLED)},
        stdin=subprocess.PIPE,
        preexec_fn=_die_with_parent,
    )
    while acceptor.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
            listener = socket.create_server("link", family=socket.AF_UNIX)
            Relay(listener, lambda: socket.create_connection(("127.0.0.1", PORT)))
            break
        time.sleep(0.01)
    acceptor.wait()


if __name__ == "__main__":
    _inside()
