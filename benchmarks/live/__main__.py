"""Paper trading and the feed beside bare pyzmq. docs/reference/speed.md has the figures.

Run from the repository's root: python -m benchmarks.live [JOB...]
"""

import argparse
import importlib
import logging
import tempfile
from pathlib import Path

import zmq

JOBS = ("latency", "gateway", "replay", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default all")
    parser.add_argument("--folder", help="where journals go, since their disk matters")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown job {min(unknown)}")
    logging.disable(logging.WARNING)
    print(f"pyzmq {zmq.__version__}, libzmq {zmq.zmq_version()}")
    for job in arguments.jobs or JOBS:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            importlib.import_module(f"benchmarks.live.{job}").run(Path(folder))


if __name__ == "__main__":
    main()
