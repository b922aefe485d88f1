"""Each stored fixture still opens after its format has moved on to a version 2."""

import shutil
from pathlib import Path

import msgspec
import pytest

import fxbt
from fxbt.core.formats import StoredFormat
from fxbt.data.readers.prepared import PREPARED_FORMAT
from fxbt.live.journal.wal import JOURNAL_FORMAT
from fxbt.model.artifact import MODEL_FORMAT, load_run
from fxbt.study.trials import STUDY_FORMAT, earlier_study
from fxbt.train import run_folder
from tests.live.harness import verified
from tests.model.test_model_files import STORED_LEDGER, fixed_market

TESTS = Path(__file__).parents[1]


class Third(msgspec.Struct):
    version: int
    price_ticks: int


THREE_VERSIONS = StoredFormat(
    migrations=[
        lambda fields: {"ticks": fields["price"] * 4},
        lambda fields: {"price_ticks": fields["ticks"]},
    ]
)


@pytest.mark.parametrize(
    "stored",
    [
        '{"version": 1, "price": 2}',
        '{"version": 2, "ticks": 8}',
        '{"version": 3, "price_ticks": 8}',
    ],
)
def test_every_version_is_migrated_to_the_latest(stored):
    assert THREE_VERSIONS.decode(stored, Third, "file") == Third(3, 8)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ('{"version": 4}', "has version 4, and this fxbt reads 1 to 3; upgrade fxbt"),
        *((f'{{"version": {v}}}', "is damaged: it has version") for v in ("0", "true", '"1"')),
        ("{}", "is damaged: it has version None"),
        ('{"version": 1}', "is damaged: KeyError"),
        ("[", "is damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_a_format_error(stored, cause):
    with pytest.raises(fxbt.FormatError, match=f"file: {cause}"):
        THREE_VERSIONS.decode(stored, Third, "file")


@pytest.fixture
def add_version():
    """Appends a migration to a format, and returns a list of the files that went through it."""
    changed = []

    def add(stored_format):
        migrated = []
        stored_format.migrations.append(lambda fields: migrated.append(fields) or fields)
        changed.append(stored_format)
        return migrated

    yield add
    for stored_format in changed:
        stored_format.migrations.pop()


@pytest.mark.parametrize("name", ["run-v1", "model-v1.onnx"])
def test_a_model_outlives_its_version(name, add_version, tmp_path):
    migrated, bars = add_version(MODEL_FORMAT), fixed_market(tmp_path / "bars.csv")
    result = fxbt.backtest(bars, model=TESTS / "model/stored" / name, device="cpu")
    assert migrated and result.summary["ledger_sha256"] == STORED_LEDGER


def test_a_checkpoint_outlives_its_version_and_is_saved_in_the_new_one(add_version, tmp_path):
    formats = run_folder.MANIFEST_FORMAT, run_folder.CHECKPOINT_FORMAT
    migrated = [add_version(each) for each in formats]
    new = [
        add_version(each)
        for each in (MODEL_FORMAT, run_folder.SUMMARY_FORMAT, run_folder.HEALTH_FORMAT)
    ]
    out = shutil.copytree(TESTS / "train/stored/counterfactual-checkpoint-v1", tmp_path / "run")
    bars = fixed_market(tmp_path / "bars.csv")
    run = fxbt.train({"AA": bars, "BB": bars}, out=out, resume=True, device="cpu")
    assert all(migrated) and run.summary["finished"]
    assert run_folder.load_checkpoint(out, dict)[1]["version"] == 2 and len(migrated[1]) == 1
    assert load_run(out).provenance.update and run_folder.read_training_log(out).readings
    assert not any(new)


def test_a_training_log_outlives_its_version(add_version):
    migrated = [add_version(run_folder.SUMMARY_FORMAT), add_version(run_folder.HEALTH_FORMAT)]
    log = run_folder.read_training_log(TESTS / "model/architectures/stored/iqn-v1")
    assert all(migrated) and log.summary.best in log.summary.history and log.readings


def test_a_prepared_file_outlives_its_version(add_version):
    path = TESTS / "data/stored/prepared-v1.parquet"
    before, migrated = fxbt.load(path), add_version(PREPARED_FORMAT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FXBT_CACHE_GB", "0")
        assert fxbt.load(path).bars.equals(before.bars) and migrated


def test_a_study_outlives_its_version(add_version):
    migrated = add_version(STUDY_FORMAT)
    study = earlier_study(TESTS / "study/stored/study-v1")
    assert migrated and (study.version, len(study.trials)) == (2, 2)


def test_a_journal_outlives_its_version(add_version):
    migrated, stored = add_version(JOURNAL_FORMAT), TESTS / "live/stored"
    found = verified(stored / "journal-v1")
    assert migrated and found["ledger_sha256"] == (stored / "journal-v1.sha256").read_text().strip()
