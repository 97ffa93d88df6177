"""Reading raw text. Only LF ends a line, so that no other character can shift an alignment."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from itertools import zip_longest
from pathlib import Path

from cmlm_plugin.errors import UsageError

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 1 << 18


def normalise(text: str) -> str:
    """One kind of space, and composed accents."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def read_blocks(stream: BufferedIOBase, name: str) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far, so that a pipe is never kept waiting.

    The lines before a bad one are yielded before the error is raised.
    """
    lines_read = 0
    unfinished = b""
    while (block := stream.read1(BLOCK_BYTES)) or unfinished:
        first_line_ends = not lines_read and (not block or len(unfinished + block) > MAX_LINE_BYTES)
        if first_line_ends and b"\r" in unfinished.strip():
            raise UsageError(f"{name} ends its lines with CR alone. Convert it: tr '\\r' '\\n'.")
        *raw_lines, unfinished = (unfinished + (block or b"\n")).split(b"\n")
        if len(unfinished) > MAX_LINE_BYTES:
            raw_lines.append(unfinished)
        lines: list[str] = []
        for raw in raw_lines:
            lines_read += 1
            try:
                lines.append(_decode(raw))
            except UsageError as error:
                yield lines
                raise UsageError(f"{name}, line {lines_read}: {error}") from None
        yield lines


def _decode(raw: bytes) -> str:
    if len(raw) > MAX_LINE_BYTES:
        raise UsageError(f"longer than {MAX_LINE_BYTES:,} bytes. Put one sentence on each line.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("not UTF-8 text. Convert the file, for example with iconv.") from None


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a plain or .gz file."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        try:
            for lines in read_blocks(stream, str(path)):
                yield from lines
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UsageError(
                f"{path} is not a whole gzip file ({error}). Fetch it again."
            ) from None


def read_pairs(paths: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Source and target sentences from two aligned files or from one tab-separated file."""
    rows = _read_tsv(paths[0]) if len(paths) == 1 else _read_aligned(*paths)
    for source, target in rows:
        yield normalise(source), normalise(target)


def _read_tsv(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_lines(path), start=1):
        source, tab, target = line.partition("\t")
        if (source.strip() and not tab) or "\t" in target.rstrip():
            columns = line.rstrip().count("\t") + 1
            raise UsageError(
                f"{path}, line {number}: expected 2 tab-separated columns, found {columns}. "
                "Give source<TAB>target lines (cut -f1,2 drops other columns), or two files."
            )
        yield source, target


def _read_aligned(source_path: Path, target_path: Path) -> Iterator[tuple[str, str]]:
    source_count = target_count = last_source = last_target = 0
    for source, target in zip_longest(read_lines(source_path), read_lines(target_path)):
        source_count += source is not None
        target_count += target is not None
        last_source = source_count if source and source.strip() else last_source
        last_target = target_count if target and target.strip() else last_target
        if source is not None and target is not None:
            yield source, target
    # Blank lines at the end shift nothing, if the text ends on the same line in both.
    if source_count != target_count and last_source != last_target:
        raise UsageError(
            f"{source_path} has {source_count:,} lines but {target_path} has {target_count:,}. "
            "Line i of one must translate line i of the other."
        )
