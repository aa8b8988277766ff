"""The codec against the bytes in spec/."""

import dataclasses
import functools
import operator
import re
import struct
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

from quorate import _wire as wire
from quorate._codec import Malformed, Token, codec_of, decode, encode
from quorate._frames import HELLO, MESSAGE, Deframer, frame

SPEC = Path(__file__).parents[2] / "spec"
TRACES = sorted((SPEC / "traces").glob("*.trace"))
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", (SPEC / "layouts.md").read_text(), re.M))
EXAMPLES = {
    title: bytes.fromhex(re.sub("#.*", "", block))
    for title, block in re.findall(r"## (.+)\n\n```text\n([^`]*)```", (SPEC / "examples.md").read_text())
}
PLAIN = {"uint": int, "uint32": int, "micros": int, "bool": bool, "token": Token, "float": float, "bytes": bytes}
PLAIN |= {"text": str, "address": str}


def rows(section):
    return [
        [cell.strip() for cell in row.split("|")[1:-1]] for row in re.findall(r"^\|.*", SECTIONS[section], re.M)[2:]
    ]


@functools.cache
def layout(name):
    """A type built from the tables of layouts.md. This also covers the servers' messages, which the package lacks."""

    def record(name, fields, **namespace):
        return dataclasses.make_dataclass(name, [(f"_{f}", layout(kind)) for f, kind in fields], namespace=namespace)

    if name in PLAIN:
        return PLAIN[name]
    if name.startswith("optional "):
        return layout(name.removeprefix("optional ")) | None
    if name.startswith("list of "):
        return list[layout(name.removeprefix("list of "))]
    if parts := re.fullmatch("map from (.+?) to (.+)", name):
        return dict[layout(parts[1]), layout(parts[2])]
    if parts := re.fullmatch("(.+?) then (.+)", name):
        return tuple[layout(parts[1]), layout(parts[2])]
    if name not in SECTIONS:
        return layout({row[0]: row[1] for row in rows("Other names")}[name])
    if SECTIONS[name].lstrip().startswith("A record"):
        return record(name, [(row[0].strip("`"), row[1]) for row in rows(name)])
    variants = [
        record(variant.strip("`"), re.findall(r"`(\w+)`: ([^.<]+)", fields), TAG=int(tag))
        for tag, variant, fields, _ in rows(name)
    ]
    return functools.reduce(operator.or_, variants)


def framed(body):
    return struct.pack(">II", len(body), zlib.crc32(body)) + body


def check_frame(data, by_the_package):
    codec = codec_of(layout("Message"))
    assert framed(encode(codec, decode(codec, data[8:]))) == data
    if by_the_package:
        assert frame(decode(MESSAGE, data[8:])) == data


def test_there_is_something_to_check():
    assert len(EXAMPLES) >= 20
    assert len(TRACES) >= 11


@pytest.mark.parametrize("title", EXAMPLES)
def test_worked_example(title):
    check_frame(EXAMPLES[title], by_the_package=EXAMPLES[title][8] < 32)


def test_fields_mean_what_the_example_says():
    put = wire.Transact(wire.Transaction([wire.IfRevision("k", 0)], [wire.Put("k", b"v")]))
    sender = wire.Sender(wire.Credential(7, 0x5EC2E75EC2E75EC2), 0, 0, False)
    assert frame(wire.Ask(wire.Request(2, 5_000_000, put, sender))) == EXAMPLES["A member puts a key if it is absent"]


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_trace(path):
    directions = defaultdict(list)
    for connection, direction, data in re.findall(r"^([^#\s]+) ([<>]) ([^#\n]+)", path.read_text(), re.M):
        directions[connection, direction].append(bytes.fromhex(data))
    assert directions
    for (connection, _), (hello, *frames) in directions.items():
        assert hello == HELLO
        from_a_client = not decode(MESSAGE, directions[connection, ">"][1][8:]).request.server
        for data in frames:
            check_frame(data, by_the_package=from_a_client)
        if from_a_client:
            deframer = Deframer()
            bytewise = [message for byte in b"".join([hello, *frames]) for message in deframer.feed(bytes([byte]))]
            assert [frame(message) for message in bytewise] == frames


def test_new_messages_and_new_fields_are_skipped():
    stream = HELLO + framed(b"\x7f\x01\xff") + framed(b"\x06\x04\x07\x08\x01\x09")
    assert list(Deframer().feed(stream)) == [wire.NodeAdded(7, 8)]


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b"HTTP/1.1 400", "transport port"),
        (b"SSH-2.0", "not a Quorate server"),
        (HELLO + b"\x00\x01\x00\x01", "65537 bytes"),
        (HELLO + framed(b"\x10\x00")[:-1] + b"\x01", "checksum"),
        (HELLO + framed(b""), "cut short"),
        (HELLO + framed(b"\x06\x01\x07"), "cut short"),
        (HELLO + framed(b"\x06\x05\x07"), "cut short"),
        (HELLO + framed(b"\x03\x05\x04\x01\x00\x09a"), "cut short"),
        (HELLO + framed(b"\x10\x00\x00"), "follow"),
        (HELLO + framed(b"\x0d\x0a" + b"\xff" * 9 + b"\x02"), "64 bits"),
        (HELLO + framed(b"\x05\x01\x02"), "neither 0 nor 1"),
        (HELLO + framed(b"\x09\x03\x01\x7f\x00"), "tag 127"),
        (HELLO + framed(b"\x03\x05\x04\x01\x00\x01\xff"), "utf-8"),
    ],
)
def test_malformed_streams(stream, complaint):
    with pytest.raises(Malformed, match=complaint):
        list(Deframer().feed(stream))
