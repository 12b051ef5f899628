"""Unsigned base-128 integers, as string tensors and checkpoint indexes store them."""

from __future__ import annotations

_MAX_BITS = 64


def encode(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_many(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """`count` numbers and the position after them. Raises ValueError if they are not there."""
    shortest = data[position : position + count]
    if len(shortest) < count:
        raise ValueError("the data ends early")
    if shortest.isascii():
        return list(shortest), position + count
    numbers: list[int] = []
    number = shift = 0
    for index in range(position, len(data)):
        byte = data[index]
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            if len(numbers) == count:
                return numbers, index + 1
            number = shift = 0
        elif shift >= _MAX_BITS:
            raise ValueError("a number is too long")
    raise ValueError("the data ends early")
