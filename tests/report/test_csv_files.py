import csv
import io

import numpy as np
import pyarrow as pa

from fxbt.report import csv_files


def test_the_bytes_are_those_of_pythons_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "BATCH_ROWS", 999)
    random, count = np.random.default_rng(0), 5000
    floats = random.normal(size=count) * 10.0 ** random.integers(-12, 20, count)
    floats[::3] = floats[::3].round()
    floats = [0.0, -0.0, None, np.nan, np.inf, -np.inf, 1e-4, 1e9, 1e16, *floats[9:].tolist()]
    columns = {
        "a float": floats,
        "a,count": [None, *range(-1, count - 2)],
        "flag": [True, False] * (count // 2),
        "text": ["", None, 'say "so"', "two\nlines", "é,"] * (count // 5),
        "nothing": [None] * count,
    }
    time_ns = np.arange(count) * 10**9
    times = {"s": time_ns, "ns": time_ns + (time_ns > 3000 * 10**9)}
    typed = {unit: pa.array(own, pa.timestamp("ns", "UTC")) for unit, own in times.items()}
    csv_files.write_csv(pa.table(columns | typed), tmp_path / "t.csv")

    for unit, own in times.items():
        columns[unit] = np.datetime_as_string(own.view("M8[ns]"), unit, "UTC")
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(expected := io.StringIO(), lineterminator="\n").writerows(rows)
    assert (tmp_path / "t.csv").read_bytes() == expected.getvalue().encode()
