import errno
import fcntl
import os

import pytest

import fxbt
from fxbt.core.files import locked


def test_a_locked_folder_refuses_a_second_holder_and_is_left_clean(tmp_path):
    (tmp_path / ".a.json.1234.tmp").touch()
    with locked(tmp_path, "training into", ["a.json"]):
        second = locked(tmp_path, "training into", [])
        with pytest.raises(fxbt.ResourceError, match="another process is training into"), second:
            pass
    with locked(tmp_path, "training into", []):
        assert not list(tmp_path.iterdir())


def test_the_lock_of_an_earlier_release_is_respected(tmp_path):
    handle = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    with pytest.raises(fxbt.ResourceError), locked(tmp_path, "trading in", []):
        pass
    os.close(handle)


def test_a_file_system_with_no_locks_is_warned_of(tmp_path, monkeypatch, caplog):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with locked(tmp_path, "trading in", []):
        assert "cannot be locked (No locks available)" in caplog.text
