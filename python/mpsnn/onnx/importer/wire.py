"""Takes the weights out of a serialized model, since protobuf would copy them once to parse and once to hand over."""

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, TensorProto

_PATH = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER)
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LARGE_BYTES = 1 << 16


def parse_without_weights(data: memoryview) -> tuple[ModelProto, dict[str, memoryview]]:
    """The model, less the raw data of its large float32 initializers, which come by name as parts of `data`."""
    weights: dict[str, memoryview] = {}

    def strip(message: memoryview, depth: int) -> bytes:
        kept, taken = bytearray(), None
        for number, whole, payload in _fields(message):
            if number != _PATH[depth] or len(payload) < _LARGE_BYTES:
                kept += whole
            elif depth + 1 == len(_PATH):
                taken = payload
            else:
                inner = strip(payload, depth + 1)
                kept += _encoded(number << 3 | _DELIMITED) + _encoded(len(inner)) + inner
        if taken is not None:
            tensor = TensorProto.FromString(bytes(kept))
            if tensor.data_type != TensorProto.FLOAT or tensor.data_location != TensorProto.DEFAULT:
                return bytes(message)
            weights[tensor.name] = taken
        return bytes(kept)

    return ModelProto.FromString(strip(data, 0)), weights


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, its bytes, and its payload if it has a length. Raises LookupError at a malformed one."""
    end = 0
    while (start := end) < len(message):
        key, end = _decoded(message, start)
        if key & 7 == _DELIMITED:
            size, first = _decoded(message, end)
            end = first + size
        else:
            first = end = _decoded(message, end)[1] if key & 7 == _VARINT else end + _FIXED_SIZES[key & 7]
        if end > len(message) or key < 8:
            raise LookupError("a malformed field")
        yield key >> 3, message[start:end], message[first:end]


def _decoded(data: memoryview, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise LookupError("a malformed number")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
