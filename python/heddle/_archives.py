"""Lists the tensors in files of np.savez and torch.save, for heddle/compare/archives.cc.

Usage: _archives.py FOLDER, where FOLDER/paths holds the files' names with a NUL after each.

It needs only Python's own library. Nothing that a pickle names is imported or called: each name
becomes an inert record of its arguments. FOLDER/index.json then says for each file where the bytes
of its tensors lie, which is in the file itself or, if they had to be unpacked, in FOLDER/data.
"""

from __future__ import annotations

import collections
import io
import json
import math
import os
import pickle
import shutil
import struct
import sys
import zipfile
from collections.abc import Iterator
from typing import IO, Any

MOST_NESTING = 100
# Deflate packs at best about a thousand to one, and other methods are refused.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Bool": ("bool", 1),
    "ComplexFloat": ("complex64", 8),
    "ComplexDouble": ("complex128", 16),
    "QInt8": ("int8", 1),
    "QUInt8": ("uint8", 1),
    "QInt32": ("int32", 4),
    "Untyped": ("", 1),
}

Entry = dict[str, Any]
Storage = collections.namedtuple("Storage", "key dtype size")


class Record:
    """Stands for whatever a pickle would have built."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> Record:
        self = super().__new__(cls)
        self.arguments, self.state, self.items = arguments, None, {}
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value


class Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.sizes: dict[str, int] = {}  # Of an element of each storage.

    def find_class(self, _module: str, name: str) -> type:
        return type("Record", (Record,), {"name": name})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":
            return None
        dtype, size = STORAGES[saved[1].name.removesuffix("Storage")]
        self.sizes[str(saved[2])] = size
        return Storage(str(saved[2]), dtype, size)


class Archive:
    def __init__(self, file: IO[bytes], data: IO[bytes]) -> None:
        self._file, self._data = file, data
        self._storages: dict[str, Entry] = {}
        self._seen: set[int] = set()

    def entries(self) -> list[Entry]:
        is_zip = self._file.read(2) == b"PK"
        self._file.seek(0)
        return list(self._of_zip() if is_zip else self._of_legacy())

    def _unpacked(self, source: IO[bytes]) -> Entry:
        start = self._data.tell()
        shutil.copyfileobj(source, self._data)
        return {"is_unpacked": True, "start": start, "size": self._data.tell() - start}

    def _member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
        if member.compress_type not in METHODS:
            raise ValueError(f"{member.filename} is packed by an unusual method")
        with archive.open(member) as source:
            if member.compress_type == zipfile.ZIP_DEFLATED:
                return self._unpacked(source)
            return {"is_unpacked": False, "start": self._file.tell(), "size": member.file_size}

    def _of_zip(self) -> Iterator[Entry]:
        archive = zipfile.ZipFile(self._file)
        members = archive.infolist()
        pickled = next((one for one in members if one.filename.endswith("/data.pkl")), None)
        if pickled is None:
            for one in (one for one in members if not one.is_dir()):
                if not one.filename.endswith(".npy"):
                    raise ValueError(f"it is a zip archive, and its {one.filename} is no array")
                yield {"name": one.filename.removesuffix(".npy"), **self._member(archive, one)}
            return
        root = pickled.filename.removesuffix("data.pkl")
        if (
            root + "byteorder" in archive.namelist()
            and archive.read(root + "byteorder") != b"little"
        ):
            raise ValueError("it was saved on a big-endian machine")
        for one in members:
            if one.filename.startswith(root + "data/"):
                self._storages[one.filename.rpartition("/")[2]] = self._member(archive, one)
        with archive.open(pickled) as source:
            saved = Reader(source).load()
        yield from self._walk(saved, [])

    def _of_legacy(self) -> Iterator[Entry]:
        if Reader(self._file).load() != LEGACY_MAGIC:
            raise ValueError("it is a pickle, but not one of torch.save")
        for _ in ("protocol", "system"):
            Reader(self._file).load()
        saved = (reader := Reader(self._file)).load()
        for key in Reader(self._file).load():
            size = struct.unpack("<q", self._file.read(8))[0] * reader.sizes[key]
            self._storages[key] = {"is_unpacked": False, "start": self._file.tell(), "size": size}
            self._file.seek(size, os.SEEK_CUR)
        yield from self._walk(saved, [])

    def _tensor(self, record: Record) -> Entry:
        storage, offset, shape, strides, *more = record.arguments
        dtype = more[2].name if record.name.endswith("v3") else storage.dtype
        form = {"dtype": dtype, "offset": offset, "shape": shape, "strides": strides}
        return form | self._storages[storage.key]

    def _array(self, descr: str, shape: Any, is_fortran: bool, data: Any) -> Entry:
        """As a .npy file."""
        if isinstance(data, Record):  # Old protocols spell bytes as text.
            data = data.arguments[0].encode("latin1") if data.arguments else b""
        if not isinstance(data, bytes):
            raise ValueError("it holds an array of Python objects")
        header = repr({"descr": descr, "fortran_order": is_fortran, "shape": tuple(shape)}).encode()
        start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header))
        return self._unpacked(io.BytesIO(start + header + data))

    def _leaf(self, value: Any) -> Entry | None:
        if isinstance(value, Record):
            if value.name.startswith(("_rebuild_tensor", "_rebuild_qtensor")):
                return self._tensor(value)
            if value.name == "_reconstruct" and isinstance(value.state, tuple):
                _, shape, dtype, is_fortran, data = value.state
                return self._array(dtype.state[1] + dtype.arguments[0], shape, is_fortran, data)
            if value.name == "scalar":
                dtype, data = value.arguments
                return self._array(dtype.state[1] + dtype.arguments[0], (), False, data)
        numbers = value if type(value) in (list, tuple) else [value]
        if not numbers or not all(isinstance(one, int | float) for one in numbers):
            return None
        shape = (len(numbers),) if numbers is value else ()
        if all(isinstance(one, int) and abs(one) < 1 << 63 for one in numbers):
            return self._array("<i8", shape, False, struct.pack(f"<{len(numbers)}q", *numbers))
        # Python's floats mostly come from item(), and hold the rounding of an f32.
        reals = (
            one if abs(one) < 3e38 or one != one else math.copysign(math.inf, one)
            for one in numbers
        )
        return self._array("<f4", shape, False, struct.pack(f"<{len(numbers)}f", *reals))

    def _walk(self, value: Any, path: list[str]) -> Iterator[Entry]:
        if leaf := self._leaf(value):
            yield {"name": ".".join(path), **leaf}
        elif len(path) > MOST_NESTING:
            raise ValueError(f"it is nested over {MOST_NESTING} deep")
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            for key, item in _children(value):
                yield from self._walk(item, path if key is None else [*path, str(key)])


def _children(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if not isinstance(value, Record):
        return ()
    if value.name.startswith("_rebuild_parameter"):
        return [(None, value.arguments[0])]
    if value.name.startswith("_rebuild_from_type"):
        function, _, arguments, state = value.arguments
        if function.name.startswith("_rebuild_tensor"):
            return [(None, function(*arguments))]
        return [(None, state)]
    # A state_dict keeps its modules' versions as its state.
    if value.name == "OrderedDict":
        return [*value.items.items(), *(pair for pairs in value.arguments for pair in pairs)]
    return [*enumerate(value.arguments), *value.items.items(), (None, value.state)]


def main(folder: str) -> None:
    with open(os.path.join(folder, "paths"), "rb") as file:
        paths = file.read().split(b"\0")[:-1]
    index = []
    with open(os.path.join(folder, "data"), "wb") as data:
        for path in paths:
            try:
                with open(path, "rb") as file:
                    index.append(json.dumps({"tensors": Archive(file, data).entries()}))
            except Exception as error:  # A damaged pickle may raise anything.
                is_own = type(error) is ValueError or isinstance(error, OSError)
                reason = str(error) if is_own else f"it is damaged or cut short ({error!r})"
                index.append(json.dumps({"error": reason}))
    with open(os.path.join(folder, "index.json"), "w") as text:
        text.write(f"[{','.join(index)}]")


if __name__ == "__main__":
    main(sys.argv[1])
