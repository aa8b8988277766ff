"""The hello, and messages in frames (spec/encoding.md)."""

import struct
import zlib
from collections.abc import Iterator
from typing import get_args

from . import _wire as wire
from ._codec import Codec, Malformed, codec_of, decode, encode
from ._errors import Refused, TlsError

HELLO = b"\0\0GG"
PROTOCOL = wire.Versions(1, 1)
MESSAGE = codec_of(wire.Message)
_TAGS = {cls.TAG for cls in get_args(wire.Message)}
_HEADER = struct.Struct(">II")
_MAX_SENT = (9 << 20) - 1024  # Leaves room for the request around an operation.


def frame(message: wire.Message) -> bytes:
    body = encode(MESSAGE, message)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def checked(codec: Codec, value: object) -> bytes:
    """Encodes what the application gave, and refuses what would make a server close the connection."""
    try:
        body = encode(codec, value)
        if len(body) > _MAX_SENT:
            raise OverflowError(f"{len(body)} bytes are more than a message can hold")
    except OverflowError as error:
        raise Refused(wire.Refusal(wire.Reason.TOO_LARGE, f"{error}; send less at once")) from None
    return body


class Deframer:
    """Turns one direction of a connection into messages, however it is split."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._greeted = False
        self._limit = 64 << 10

    def feed(self, data: bytes) -> Iterator[wire.Message]:
        buffer = self._buffer
        buffer += data
        if not self._greeted and len(buffer) >= len(HELLO):
            if buffer.startswith(b"\x15\x03"):
                raise TlsError("it demands TLS; pass `certs`")
            if buffer.startswith(b"HTTP"):
                raise Malformed("it speaks HTTP; use the server's transport port")
            if not buffer.startswith(HELLO):
                raise Malformed("it is not a Quorate server")
            del buffer[: len(HELLO)]
            self._greeted = True
        while len(buffer) >= 4:
            length = int.from_bytes(buffer[:4])
            if length > self._limit:
                raise Malformed(f"a frame has {length} bytes")
            end = _HEADER.size + length
            if len(buffer) < end:
                return
            body = bytes(buffer[_HEADER.size : end])
            if zlib.crc32(body) != _HEADER.unpack_from(buffer)[1]:
                raise Malformed("a frame's checksum is wrong")
            del buffer[:end]
            if body and body[0] not in _TAGS:
                continue
            message = decode(MESSAGE, body)
            if type(message) is wire.HandshakeResponse:
                self._limit = 96 << 20
            yield message
