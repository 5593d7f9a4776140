import json
import struct
import zlib

import pytest

OPENING = b'{"__metadata__":{"mpsnn.version":"1","mpsnn.crc32":"'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.mpsnn"


@pytest.fixture
def rewrite(path):
    """Edits the model or the header of the file at `path`, and seals it again as docs/files.md says."""

    def edit(change_model=lambda model: None, change_header=lambda header: None):
        contents = path.read_bytes()
        (length,) = struct.unpack_from("<Q", contents)
        header, data = json.loads(contents[8 : 8 + length]), contents[8 + length :]
        model = json.loads(header["__metadata__"]["mpsnn.model"])
        change_model(model)
        header["__metadata__"]["mpsnn.model"] = json.dumps(model)
        change_header(header)
        rest = json.dumps(header, separators=(",", ":")).encode().removeprefix(OPENING)[8:]
        sealed = OPENING + b"%08x" % zlib.crc32(rest + data) + rest
        path.write_bytes(struct.pack("<Q", len(sealed)) + sealed + data)

    return edit
