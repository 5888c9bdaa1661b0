"""Identifiers: UUID-shaped text in memory, sixteen bytes each where many are stored together."""

from collections.abc import Iterable
from random import Random

ID_BYTES = 16
_FEW = 32
_BLANK = b"00000000-0000-0000-0000-000000000000 "
_COLUMNS = [column for column, byte in enumerate(_BLANK) if byte == ord("0")]


def new_id(rng: Random) -> str:
    return _spelt(rng.randbytes(ID_BYTES).hex())


def new_packed_ids(rng: Random, count: int) -> bytes:
    return rng.randbytes(ID_BYTES * count)


def pack_ids(ids: Iterable[str]) -> bytes:
    return bytes.fromhex("".join(ids).replace("-", ""))


def unpack_ids(packed: bytes) -> list[str]:
    digits = packed.hex()
    if len(packed) == ID_BYTES:
        return [_spelt(digits)]
    if len(packed) > _FEW * ID_BYTES:  # a column at a time, which is quicker for many
        source, text = digits.encode(), bytearray(_BLANK * (len(packed) // ID_BYTES))
        for digit, column in enumerate(_COLUMNS):
            text[column :: len(_BLANK)] = source[digit :: len(_COLUMNS)]
        return text.decode().split()
    return [_spelt(digits[at : at + 2 * ID_BYTES]) for at in range(0, len(digits), 2 * ID_BYTES)] if packed else []


def _spelt(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
