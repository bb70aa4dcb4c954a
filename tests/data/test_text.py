import pytest

from unitrain.errors import DataError
from unitrain.utils.text import read_text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
def test_encodings_and_line_ends_give_the_same_text(tmp_path, encoding, line_end):
    text = "root: /data/花卉\nsize: 64\n"
    (tmp_path / "a").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "a") == text


def test_western_accents_are_not_taken_for_chinese(tmp_path, caplog):
    (tmp_path / "a").write_bytes("céleri\nMöhre\n".encode("windows-1252"))
    assert read_text(tmp_path / "a") == "céleri\nMöhre\n"
    assert "Reading it as windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("玫瑰花\n".encode() * 5 + b"\xff\n", "line 6: the text is not valid utf-8"),
        (b"a line of text\n\0another line\n", "not a text file"),
        (bytes(100), "not a text file"),
    ],
)
def test_damaged_text_is_refused(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_one_chinese_name_at_the_end_of_a_large_file_is_found(tmp_path, encoding):
    text = '{"id": 1, "file_name": "a.jpg"},' * 5000 + '{"name": "缺陷"}'
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize("text", ["ação/größe/€uro", "maçã\nl’eau\n", "鱼/18.jpg 0\n" * 20])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_text(tmp_path / "a") == text
