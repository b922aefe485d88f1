from contextlib import ExitStack, closing

import pytest

from tests.gateway.desk import Desk
from tests.gateway.fake_fix import FakeFix
from tests.gateway.fake_tws import FakeTws
from tests.gateway.quickfix import INSTALLED, QuickFix
from tests.live.conftest import spawn  # noqa: F401


@pytest.fixture
def desk_at(tmp_path, spawn):  # noqa: F811
    with ExitStack() as stack:
        yield lambda broker: Desk(tmp_path, spawn, stack.enter_context(closing(broker)), stack)


@pytest.fixture(params=[FakeFix, FakeTws], ids=["fix", "ib"])
def desk(request, desk_at):
    return desk_at(request.param())


@pytest.fixture
def fix(desk_at):
    return desk_at(FakeFix())


@pytest.fixture
def ib(desk_at):
    return desk_at(FakeTws())


@pytest.fixture
def quickfix(desk_at, tmp_path):
    if not (INSTALLED / "executor").exists():
        pytest.skip("QuickFIX's acceptor is not installed; make test-broker installs it")
    desk = desk_at(QuickFix(tmp_path / "quickfix"))
    desk.config["execution"] |= {"market_as_limit_ticks": 2, "rest_stops": False}
    return desk
