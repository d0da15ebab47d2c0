"""Reading and writing text files, which may be compressed."""

import bz2
import codecs
import gzip
import json
import lzma
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

MAX_FILE_BYTES = 2 * 2**30
COMPRESSIONS: dict[str, ModuleType] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
CODE_FENCE = re.compile(r"\s*```\w*\r?\n(.*\n)```\s*", re.DOTALL)
# Python decodes either byte order under the short name, but encodes in the machine's order.
BIG_ENDIAN_BOMS = {"utf-16": codecs.BOM_UTF16_BE, "utf-32": codecs.BOM_UTF32_BE}


@dataclass(frozen=True)
class TextFile:
    """A file's `text`, with the byte order mark or Markdown code fence around it as `prefix` and `suffix`."""

    text: str
    encoding: str
    prefix: str
    suffix: str

    def write(self, text: str, path: Path) -> None:
        """Write `text` to `path` with this file's encoding, prefix and suffix."""
        content = (self.prefix + text + self.suffix).encode(self.encoding)
        compression = COMPRESSIONS.get(path.suffix.lower())
        path.write_bytes(compression.compress(content) if compression else content)


def validate_file_size(byte_count: int, path: Path) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than 2 GiB. Split it into smaller files.")


def _read_bytes(path: Path) -> bytes:
    compression = COMPRESSIONS.get(path.suffix.lower())
    if not compression:
        return path.read_bytes()
    try:
        with compression.open(path) as file:
            # Seeking measures the decompressed size in constant memory, where `read(limit)` allocates the limit.
            validate_file_size(file.seek(MAX_FILE_BYTES + 1), path)
            file.seek(0)
            return file.read()
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} cannot be decompressed ({error}). Export or download it again.") from error


def read_text(path: Path, encoding: str | None) -> TextFile:
    """Decode `path` strictly, as `encoding` or else as Unicode. No code page is guessed, so no text is misread."""
    content = _read_bytes(path)
    # The byte order mark distinguishes UTF-16 and UTF-32 from the default, UTF-8.
    encoding = encoding or json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. Use a name such as utf-8, cp1252 or cp1251.") from error
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].decode(error.encoding, "ignore").count("\n") + 1
        raise ValueError(
            f"{path}: line {line_number} holds the byte 0x{error.object[error.start]:02x}, which is not valid in "
            f"{encoding}. Name the file's encoding, such as --encoding cp1252 for Excel in Western languages. If the "
            "file is damaged or truncated, repair that line or download it again."
        ) from error
    encoding = codecs.lookup(encoding).name
    if encoding in BIG_ENDIAN_BOMS and content.startswith(BIG_ENDIAN_BOMS[encoding]):
        encoding, text = f"{encoding}-be", "\ufeff" + text
    start, end = int(text.startswith("\ufeff")), len(text)
    if fence := CODE_FENCE.fullmatch(text, start):
        start, end = fence.span(1)
    return TextFile(text[start:end], encoding, text[:start], text[end:])
