"""One spelling for text that reads the same, whatever Unicode form or mistaken encoding it came in."""

import struct
import unicodedata
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from autoctr.values.text import matches, spell_each

_AFTER_LEAD_BYTE = bytes(range(0x80, 0xC0)).decode("cp1252", "ignore")
_MISREAD_UTF8 = rf"[\x{{c2}}-\x{{f4}}][\x{{80}}-\x{{9f}}{_AFTER_LEAD_BYTE}]"
_DECOMPOSED = r"[\p{M}\x{1100}-\x{11ff}]"
_CP1252_AS_LATIN_1 = {
    ord(letter): byte for byte in range(0x80, 0xA0) for letter in bytes([byte]).decode("cp1252", "ignore")
}


def utf8_bytes(text: pa.StringArray) -> bytes:
    """All cells end to end. A search in these is far quicker than one in each cell."""
    _, offsets, content = text.buffers()
    if not (len(text) and content):
        return b""
    [start] = struct.unpack_from("i", offsets, 4 * text.offset)
    [end] = struct.unpack_from("i", offsets, 4 * (text.offset + len(text)))
    return memoryview(content)[start:end].tobytes()


def is_ascii(text: pa.StringArray) -> bool:
    return utf8_bytes(text).isascii()


def repaired(text: pa.StringArray) -> pa.StringArray:
    """The text in NFC, and with UTF-8 that was read as Windows-1252 or Latin-1 read rightly."""
    is_suspect = matches(text, f"{_MISREAD_UTF8}|{_DECOMPOSED}")
    return pc.coalesce(spell_each(pc.if_else(is_suspect, text, None), _repair), text)


def _repair(cell: str) -> str:
    with suppress(UnicodeError):
        cell = cell.translate(_CP1252_AS_LATIN_1).encode("latin-1").decode()
    return unicodedata.normalize("NFC", cell)
