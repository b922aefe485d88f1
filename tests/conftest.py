import json
import logging
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import fxbt
from fxbt.cli.main import main
from fxbt.data.synthetic import synthetic_bars
from fxbt.kernels.device import cuda_obstacle, pick_device
from fxbt.kernels.signatures import signatures
from tests.helpers import SYNTHETIC

SHARED = Path(__file__).parents[2] / "shared"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (obstacle := cuda_obstacle()):
        pytest.skip(obstacle)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FXBT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=DEVICES)
def device_name(request):
    return request.param


@pytest.fixture
def device(device_name):
    """A device whose new buffers are poisoned, and whose launches must fit the CUDA signature.

    The second part holds the CPU twins and the CUDA entry points to one interface with no GPU.
    """
    device = pick_device(device_name)
    empty, launch = device.empty, device.launch

    def poisoned(shape, dtype):
        buffer = empty(shape, dtype)
        buffer[...] = np.nan if np.dtype(dtype).kind == "f" else 0xEE
        return buffer

    def checked(kernel, *arguments, **geometry):
        if kernel not in ("native_forward", "multiply"):  # these have no one CUDA kernel
            signatures()[kernel].check(arguments)
        launch(kernel, *arguments, **geometry)

    device.empty, device.launch = poisoned, checked
    return device


@pytest.fixture
def shared():
    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"../shared/{name} is not here; outside data is not in the repository")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def synthetic_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("market") / "synthetic.parquet"
    pyarrow.parquet.write_table(synthetic_bars(12_000, seed=1, edge=0.5), path)
    return path


@pytest.fixture(scope="session")
def small_run(synthetic_file, tmp_path_factory):
    """Trained on the first 7,200 bars, just long enough to trade."""
    return fxbt.train(
        synthetic_file,
        out=tmp_path_factory.mktemp("run"),
        config="smoke",
        settings=SYNTHETIC | {"train.updates": 300},
        end="2021-01-06",
        device="cpu",
    )


class Ran:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, caplog):
    caplog.set_level(logging.NOTSET, "fxbt")  # restored afterwards

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Ran(stopped.value.code, *capsys.readouterr())

    return run
