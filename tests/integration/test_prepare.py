import gzip

import pytest
from commands import refusal, run
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset


def read_back(folder, name):
    dictionary = Dictionary.load(str(folder / f"dict.{name[-2:]}.txt"))
    lines = load_indexed_dataset(str(folder / name), dictionary)
    return [dictionary.string(lines[i], "sentencepiece") for i in range(len(lines))]


def test_binarised_text_reads_back_as_it_was(raw, data):
    for language in ("de", "en"):
        expected = (raw / f"test.{language}").read_text().splitlines()
        assert read_back(data, f"test.de-en.{language}") == expected
    assert len(Dictionary.load(str(data / "dict.de.txt"))) == 600


def test_gzipped_tsv_monolingual_text_and_a_given_model(data, tmp_path):
    pairs, text, out = tmp_path / "pairs.tsv.gz", tmp_path / "text", tmp_path / "out"
    pairs.write_bytes(gzip.compress(b"Der Hund\tThe dog\nDas Ei\t\nEin Hut\tA hat\n"))
    text.write_text("The cat\n\nThe owl\n")
    given = ["--sentencepiece-model", data / "sentencepiece.bpe.model"]
    result = run("cmlm prepare -s de -t en --train", pairs, "--mono en", text, given, "--out", out)
    assert "train: 2 pairs, 1 more dropped" in result.err
    assert "train en: 3 lines, 1 empty" in result.err
    assert read_back(out, "train.de-en.en") == ["The dog", "A hat"]
    assert read_back(out, "train.en") == ["The cat", "", "The owl"]
    assert (out / "dict.de.txt").read_text() == (data / "dict.de.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s de -t en --vocab-size 9000", "too small for 9000 pieces"),
        ("-s de -t en --vocab-size 10", "too many characters"),
        ("-s de -t de", "different names"),
        ("-s de -t en-GB", "only letters"),
        ("-s de -t en --mono de", "--mono LANG TRAIN"),
    ],
)
def test_a_refusal_leaves_nothing_behind(raw, tmp_path, flags, message):
    files = [raw / "test.de", raw / "test.en"]
    assert message in refusal("cmlm prepare --train", files, flags, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_kept(raw, tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert "already exists" in refusal("cmlm prepare --mono de", raw / "test.de", "--out", tmp_path)
    assert (tmp_path / "mine").read_text() == "kept"


def test_long_lines_and_symbols_survive_and_held_out_lines_do_not_leak(raw, tmp_path):
    long_line, train, valid = "щи " * 2000 + "10²…", tmp_path / "train", tmp_path / "valid"
    train.write_text(f"{long_line}\r\nzwei  Ba\u0308lle\r\n")
    valid.write_text("zwei Bälle\n")
    result = run("cmlm prepare --vocab-size 12 --mono de", train, valid, "--out", tmp_path / "out")
    assert "train de: 1 lines, 1 more dropped" in result.err
    assert read_back(tmp_path / "out", "train.de") == [long_line]
