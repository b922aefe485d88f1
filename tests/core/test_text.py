import pytest

from fxbt import InputError
from fxbt.core.text import read_text, utf8_blocks

ROWS = "2024-01-02 09:30,100.25,101,99.5,100\n" * 40


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize(
    "text",
    [ROWS, f"Clôture in €\n{ROWS}", f"{ROWS}1\xa0234,5\n", "time,open,close\né,1,2\n"],
    ids=["plain", "title", "late", "tiny"],
)
@pytest.mark.parametrize("block_bytes", [63, 64, 1481, 10**6])
def test_text_is_the_same_however_it_was_saved_and_cut(text, encoding, block_bytes):
    raw = text.encode(encoding)
    blocks = (raw[first : first + block_bytes] for first in range(0, len(raw), block_bytes))
    assert b"".join(utf8_blocks(blocks, "file")).decode() == text


@pytest.mark.parametrize("encoding", ["cp1251", "gbk"])
def test_a_title_in_another_code_page_leaves_the_rows_whole(encoding):
    raw = f"Котировки\n{ROWS}".encode(encoding)
    assert b"".join(utf8_blocks([raw], "file")).decode().endswith(f"\n{ROWS}")


def test_line_endings_become_newlines(tmp_path):
    (path := tmp_path / "settings.toml").write_bytes(b"a\r\nb\rc\nd")
    assert read_text(path) == "a\nb\nc\nd"


def test_binary_data_is_named_as_such(tmp_path):
    (path := tmp_path / "settings.toml").write_bytes(bytes(range(256)) * 8)
    with pytest.raises(InputError, match=r"settings\.toml: not a text file"):
        read_text(path)
