import gzip
import io

import pytest
from fairseq.data import Dictionary

from cmlm_plugin.data import text
from cmlm_plugin.data.symbols import encode_pieces, segment_around_masks
from cmlm_plugin.data.text import read_blocks, read_pairs
from cmlm_plugin.errors import UsageError


def pairs(folder, *contents, suffix=".txt"):
    paths = [folder / f"{number}{suffix}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return list(read_pairs(paths))


@pytest.mark.parametrize(
    "saved",
    [
        "a b\nc\n",
        "\ufeffa b\nc\n",
        "a b\r\nc\r\n",
        "a b\nc",
        "a\rb\nc\n",
        "a\u2028b\nc\n",
        "a\xa0b\nc\n",
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert pairs(tmp_path, saved.encode(), b"x\ny\n") == [("a b", "x"), ("c", "y")]


def test_gzipped_tsv(tmp_path):
    assert pairs(tmp_path, gzip.compress(b"a\tx\r\n\n"), suffix=".gz") == [("a", "x"), ("", "")]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([b"a\nb\nc\n", b"x\n"], "has 3 lines but .* has 1"),
        ([b"a\tx\nb\ty\tz\n"], "line 2: expected 2 tab-separated columns, found 3"),
        ([b"a\tx\rb\ty\r"], "CR alone"),
        ([b"a\nb\nc\n\n", b"A\nC\n\n"], "has 4 lines but .* has 3"),
        ([b"a x\n"], "line 1: expected 2 tab-separated columns, found 1"),
        ([b"a\tx\n\xe4\ty\n"], "line 2: not UTF-8"),
    ],
)
def test_bad_files_are_named(tmp_path, contents, message):
    with pytest.raises(UsageError, match=message):
        pairs(tmp_path, *contents)


def test_a_character_may_straddle_two_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 3)
    blocks = read_blocks(io.BytesIO("abä\n\nöü".encode()), "input")
    assert [line for block in blocks for line in block] == ["abä", "", "öü"]


def test_an_endless_line_is_refused_before_it_is_read():
    stream = io.BytesIO(b"x" * (4 * text.MAX_LINE_BYTES))
    with pytest.raises(UsageError, match="line 1: longer than"):
        list(read_blocks(stream, "input"))
    assert stream.tell() < 2 * text.MAX_LINE_BYTES


def test_special_symbols_in_text_are_unknown_words():
    dictionary = Dictionary()
    dictionary.add_symbol("a")
    assert encode_pieces(dictionary, ["a", "<pad>", "</s>", "<s>", "b"]) == [4, 3, 3, 3, 3]


def test_text_that_touches_a_mask_does_not_start_a_word():
    def segment(line):
        return " ".join("▁" + word for word in line.split())

    pieces = segment_around_masks("a <mask><mask> s <mask>s", segment, {"s"})
    assert pieces == ["▁a", "<mask>", "<mask>", "▁s", "<mask>", "s"]


def test_blank_lines_at_the_end_of_one_file_are_not_a_difference_in_length(tmp_path):
    assert pairs(tmp_path, b"a\nb\n \n\n", b"x\ny") == [("a", "x"), ("b", "y")]
