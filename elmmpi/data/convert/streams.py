"""The bytes of a file that may be compressed, and its text in whole lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from elmmpi.base.errors import InputError
from elmmpi.data.convert.options import TextOptions

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_WIDE_BOMS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE
"""Of the encodings that must be decoded before lines can be found."""
_LONGEST_LINE = 64 * 2**20
_MOST_LINES_IN_A_CELL = 1000


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """Faults that show while the file is open become an InputError too."""
    try:
        with open(path, "rb") as file:
            start = file.read(8)
        opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def first_bytes(path: str, count: int = 4096) -> bytes:
    with open_bytes(path) as file:
        return file.read(count)


def text_blocks(path: str, size: int, encoding: str | None = None) -> Generator[bytes, None, None]:
    """About `size` bytes at a time, each ending with a line feed that is not inside quotes."""
    start = first_bytes(path, 2**20)
    encoding = encoding or (json.detect_encoding(start) if start.startswith(_WIDE_BOMS) else None)
    has_bare_returns = start.count(b"\r") > 2 * start.count(b"\n")
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding) if encoding else None
        rest, is_first = b"", True
        try:
            while more := text.read(size).encode() if text else file.read(size):
                more = more.removeprefix(codecs.BOM_UTF8) if is_first else more
                more, is_first = more.replace(b"\r", b"\n") if has_bare_returns else more, False
                if cut := _last_line_end(rest, more):
                    yield rest + memoryview(more)[:cut]
                rest = more[cut:] if cut else rest + more
                if len(rest) > _LONGEST_LINE:
                    raise InputError(f"{path} has a line of over {_LONGEST_LINE >> 20} MiB, and is no table.")
        except UnicodeError as error:
            raise InputError(f"{path} is not in the encoding {encoding}: {error}.") from None
        if rest := rest.rstrip(b"\x1a"):  # DOS's end of file
            yield rest + b"\n"


def table_blocks(path: str, size: int, options: TextOptions) -> Generator[bytes, None, None]:
    """`text_blocks` without the footer. First lines to skip become blank, so that the others keep their numbers."""
    held, skip, footer = b"", options.skip_lines or 0, options.footer or 0
    with closing(text_blocks(path, size, options.encoding)) as blocks:
        for block in blocks:
            if skip:
                *skipped, rest = block.split(b"\n", skip)
                block, skip = b"\n" * len(skipped) + rest, skip - len(skipped)
            if held and _start_of_last_lines(block, footer):
                yield held
                held = b""
            held += block
    if held := held[: _start_of_last_lines(held, footer)]:
        yield held


def _start_of_last_lines(block: bytes, count: int) -> int:
    """Those that are blank do not count."""
    end = len(block)
    while count and end:
        start = block.rfind(b"\n", 0, end - 1) + 1
        count, end = count - bool(block[start:end].strip(b' \t\r\n,;|"')), start
    return end


def _last_line_end(before: bytes, more: bytes) -> int:
    last = cut = more.rfind(b"\n") + 1
    if b'"' not in more and b'"' not in before:
        return last
    quotes = before.count(b'"') + more.count(b'"', 0, cut)
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0 or not cut:
            return cut
        earlier = more.rfind(b"\n", 0, cut - 1) + 1
        quotes, cut = quotes - more.count(b'"', earlier, cut), earlier
    return last  # the odd quote is a character like any other, as in 5" disk
