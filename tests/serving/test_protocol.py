"""The message codec and the request parser."""

import copy
import random

import msgpack
import numpy as np
import pytest

from wayfare.client import pack_message, unpack_message
from wayfare.errors import InputError
from wayfare.serving.messages import Act, Request, parse_request

CAMERA = {"width": 8, "height": 6, "intrinsics": [4.0, 4.0, 3.5, 2.5], "depth_unit": "mm"}
OBSERVATION = {"rgb": np.zeros((2, 3, 3), np.uint8), "gps": np.ones(2, np.float32), "compass": np.float32(1)}
REQUESTS = [
    ("agent", {"type": "configure", "camera": CAMERA, "body": {"step": 0.25}}),
    ("agent", {"type": "reset", "seed": np.int64(3)}),
    ("agent", {"type": "act", "observation": OBSERVATION}),
    ("env", {"type": "reset", "episode": "scan/1", "image_format": "jpeg"}),
    ("env", {"type": "step", "action": [1, {"type": "ask", "question": "Where?"}], "extras": {"words": "go"}}),
    ("env", {"type": "restore_state", "state": "0f"}),
]
FUZZ_VALUES = [
    None,
    True,
    -1,
    2**64 - 1,
    1e308,
    float("nan"),
    "",
    "O",
    "<f4",
    b"",
    b"\0" * 8,
    [],
    [-1, -1],
    [2**62, 0],
    {},
]


def encode_array(**changes):
    fields = {"__ndarray__": True, "data": bytes(8), "dtype": "<f4", "shape": [2]} | changes
    return msgpack.packb({"gps": {key.encode(): value for key, value in fields.items()}})


@pytest.mark.parametrize("dtype", ["?", "u1", "<u2", ">i4", "f2", "f4", "f8"])
def test_arrays_round_trip(dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for value in (array, array.T, array[:, ::2], array[:0], array[1, 1, 1, ...], array[1, 1, 1]):
        decoded = unpack_message(pack_message({"value": value}))["value"]
        assert isinstance(value, type(decoded))
        np.testing.assert_array_equal(decoded, value, strict=True)


def test_untyped_message_in_openpi_format_is_an_observation():
    request = parse_request(encode_array(), "agent")
    assert isinstance(request, Act) and request.observation["gps"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encode_array(dtype="|O"), "dtype must be"),
        (encode_array(shape=[3]), "cannot reshape"),
        (encode_array(shape=[2**40, 2**40]), "malformed"),
        (msgpack.packb({"x": msgpack.ExtType(1, b"")}), "extension"),
        (msgpack.packb({"x": [[]] * 60_000}), "more than 50,000 values"),
        (b"\xdd\xff\xff\xff\xff", "malformed"),
        (b"\x91" * 5000, "malformed"),
        (msgpack.packb([1]), "must be a map"),
        (msgpack.packb({"type": "reset", "checkpoint": "model.pt"}), "unknown field `checkpoint`"),
        (msgpack.packb({"type": "CloseSession"}), "Invalid value"),
        ("{}", "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_refused(data, expected):
    with pytest.raises(InputError, match=expected):
        parse_request(data, "agent")


def mutate_bytes(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        index = generator.randrange(len(data) + 1)
        data[index : index + generator.choice([0, 1, 1, 1, 9])] = generator.randbytes(generator.choice([0, 1, 1, 4]))
    return bytes(data)


def mutate_value(value, generator):
    if not (isinstance(value, dict | list) and value) or generator.random() < 0.15:
        return generator.choice(FUZZ_VALUES)
    value = copy.copy(value)
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if generator.random() < 0.15:
        del value[key]
    else:
        value[key] = mutate_value(value[key], generator)
    return value


@pytest.mark.filterwarnings("error")
def test_fuzzed_messages_parse_or_raise_input_error():
    generator = random.Random(0)
    outcomes = []
    for service, message in REQUESTS:
        data = bytes(pack_message(message))
        parse_request(data, service)
        for _ in range(1500):
            for mutant in (
                mutate_bytes(data, generator),
                msgpack.packb(mutate_value(msgpack.unpackb(data), generator)),
            ):
                try:
                    outcomes.append(isinstance(parse_request(mutant, service), Request))
                except InputError:
                    outcomes.append(False)
    assert 0.02 < np.mean(outcomes) < 0.5
