"""The protocol's types as bytes (spec/encoding.md). A layout follows from a dataclass's annotations."""

import inspect
import struct
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, dataclass_transform, get_args, get_origin, get_type_hints

T = TypeVar("T")
MAX_ITEMS = 262_144


class Malformed(Exception):
    """The bytes break the protocol."""


class _WrongField(TypeError):
    """Names the innermost field whose value has the wrong type."""


class Codec(NamedTuple):
    write: Callable[[bytearray, Any], None]
    read: Callable[[bytes, int], tuple[Any, int]]
    """From the bytes and an offset, to the value and the offset after it."""


@dataclass_transform()
def variant(tag: int) -> Callable[[type[T]], type[T]]:
    """Makes a dataclass that has this tag in its union."""

    def tagged(cls: type[T]) -> type[T]:
        cls.TAG = tag  # type: ignore[attr-defined]
        return dataclass(slots=True)(cls)

    return tagged


def encode(codec: Codec, value: object) -> bytes:
    out = bytearray()
    codec.write(out, value)
    return bytes(out)


def decode(codec: Codec, data: bytes) -> Any:
    try:
        value, end = codec.read(data, 0)
    except (IndexError, struct.error):
        raise Malformed("a field is cut short") from None
    except ValueError as error:
        raise Malformed(str(error)) from None
    if end != len(data):
        raise Malformed("bytes follow the message")
    return value


def write_uint(out: bytearray, value: int) -> None:
    if not 0 <= value < 1 << 64:
        raise ValueError(f"{value} is not between 0 and 2**64")
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def read_uint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 0x80:
        return data[at], at + 1
    value = shift = 0
    while (byte := data[at]) > 0x7F and shift < 63:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    if shift == 63 and byte > 1:
        raise Malformed("a number has more than 64 bits")
    return value | byte << shift, at + 1


def _read_bool(data: bytes, at: int) -> tuple[bool, int]:
    if data[at] > 1:
        raise Malformed("a flag is neither 0 nor 1")
    return data[at] == 1, at + 1


def _write_bytes(out: bytearray, value: bytes | bytearray) -> None:
    if len(value) < 0x80:
        out.append(len(value))
    else:
        write_uint(out, len(value))
    out += value


def _read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    length = data[at]
    if length < 0x80:
        at += 1
    else:
        length, at = read_uint(data, at)
    end = at + length
    if end > len(data):
        raise IndexError
    return data[at:end], end


def _read_text(data: bytes, at: int) -> tuple[str, int]:
    raw, at = _read_bytes(data, at)
    return raw.decode(), at


def _fixed(layout: str) -> Codec:
    form = struct.Struct(layout)
    return Codec(
        lambda out, value: out.extend(form.pack(value)),
        lambda data, at: (form.unpack_from(data, at)[0], at + form.size),
    )


def _optional(item: Codec) -> Codec:
    def write(out: bytearray, value: object) -> None:
        out.append(value is not None)
        if value is not None:
            item.write(out, value)

    def read(data: bytes, at: int) -> tuple[object, int]:
        present, at = _read_bool(data, at)
        return item.read(data, at) if present else (None, at)

    return Codec(write, read)


def _pair(first: Codec, second: Codec) -> Codec:
    def write(out: bytearray, value: tuple[object, object]) -> None:
        first.write(out, value[0])
        second.write(out, value[1])

    def read(data: bytes, at: int) -> tuple[object, int]:
        one, at = first.read(data, at)
        other, at = second.read(data, at)
        return (one, other), at

    return Codec(write, read)


def _list(item: Codec) -> Codec:
    write_item, read_item = item

    def write(out: bytearray, values: list[object]) -> None:
        if len(values) > MAX_ITEMS:
            raise OverflowError(f"{len(values)} items are more than a message can hold")
        write_uint(out, len(values))
        for value in values:
            write_item(out, value)

    def read(data: bytes, at: int) -> tuple[list[object], int]:
        count, at = read_uint(data, at)
        if count > MAX_ITEMS:
            raise Malformed(f"a list has {count} items")
        values = []
        for _ in range(count):
            value, at = read_item(data, at)
            values.append(value)
        return values, at

    return Codec(write, read)


def _map(key: Codec, value: Codec) -> Codec:
    pairs = _list(_pair(key, value))

    def read(data: bytes, at: int) -> tuple[object, int]:
        items, at = pairs.read(data, at)
        return dict(items), at

    # The order of code points is that of their UTF-8 bytes.
    return Codec(lambda out, items: pairs.write(out, sorted(items.items())), read)


def _record(cls: type) -> Codec:
    hints = get_type_hints(cls, include_extras=True)
    writers = [(name, codec_of(hint).write, NoneType in get_args(hint)) for name, hint in hints.items()]
    readers = [(codec_of(hint).read, NoneType in get_args(hint)) for hint in hints.values()]

    def write(out: bytearray, value: object) -> None:
        body = bytearray()
        absent = 0
        for name, write_field, optional in writers:
            field = getattr(value, name)
            if optional and field is None:
                absent += 1
                continue
            if absent:
                body += bytes(absent)
                absent = 0
            try:
                write_field(body, field)
            except _WrongField:
                raise
            except (TypeError, AttributeError, struct.error):
                expected = inspect.formatannotation(get_type_hints(cls)[name])
                raise _WrongField(f"{cls.__name__}.{name} can't be {field!r:.80}; it must be {expected}") from None
        _write_bytes(out, body)

    def read(data: bytes, at: int) -> tuple[object, int]:
        body, after = _read_bytes(data, at)
        at, end = 0, len(body)
        fields: list[object] = []
        for read_field, optional in readers:
            if optional and at == end:
                fields.append(None)
            else:
                field, at = read_field(body, at)
                fields.append(field)
        return cls(*fields), after

    return Codec(write, read)


def _union(variants: list[Any]) -> Codec:
    """With `bytes` among the variants, it also writes a value that is encoded already."""
    writers = {cls: (cls.TAG, _record(cls).write) for cls in variants if cls is not bytes}
    readers = {cls.TAG: _record(cls).read for cls in writers}

    def write(out: bytearray, value: Any) -> None:
        if known := writers.get(type(value)):
            write_uint(out, known[0])
            known[1](out, value)
        elif type(value) is bytes and bytes in variants:
            out += value
        else:
            raise TypeError

    def read(data: bytes, at: int) -> tuple[object, int]:
        tag, at = read_uint(data, at)
        if tag not in readers:
            raise Malformed(f"the tag {tag} is unknown")
        return readers[tag](data, at)

    return Codec(write, read)


def _enum(cls: type[IntEnum]) -> Codec:
    """A union in which no variant has fields."""
    pair = _pair(codec_of(int), codec_of(bytes))

    def read(data: bytes, at: int) -> tuple[IntEnum, int]:
        (tag, _), at = pair.read(data, at)
        return cls(tag), at

    return Codec(lambda out, value: pair.write(out, (value, b"")), read)


Token = Annotated[int, "token"]
_SCALARS: dict[object, Codec] = {
    int: Codec(write_uint, read_uint),
    bool: Codec(lambda out, value: out.append(bool(value)), _read_bool),
    Token: _fixed(">Q"),
    float: _fixed(">d"),
    bytes: Codec(_write_bytes, _read_bytes),
    str: Codec(lambda out, value: _write_bytes(out, value.encode()), _read_text),
}
_CONTAINERS: dict[object, Callable[..., Codec]] = {list: _list, dict: _map, tuple: _pair}


@cache
def codec_of(hint: Any) -> Codec:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in _SCALARS:
        return _SCALARS[hint]
    if origin in _CONTAINERS:
        return _CONTAINERS[origin](*map(codec_of, arguments))
    if origin in (Union, UnionType):
        present = [argument for argument in arguments if argument is not NoneType]
        codec = codec_of(present[0]) if len(present) == 1 else _union(present)
        return _optional(codec) if NoneType in arguments else codec
    return _record(hint) if isinstance(hint, type) and is_dataclass(hint) else _enum(hint)
