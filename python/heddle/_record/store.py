"""One rank's files of a recording. They are readable after every write; see docs/recordings.md."""

from __future__ import annotations

import ctypes
import json
import os
import struct
from typing import Any

import torch

HEADER_BYTES = 1 << 17
CACHED_BYTES = 8 << 20
SAMPLE_BYTES = 64
LONGEST_ENTRY = 400  # Of one tensor in the header.
DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class Store:
    def __init__(self, folder: str, rank: int, most_bytes: int) -> None:
        self._prefix = os.path.join(folder, f"rank{rank}")
        self._index = os.open(
            self._prefix + ".jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666
        )
        self.bytes_left = most_bytes
        self._number, self._file, self._count = -1, -1, 0
        self._header_end, self._end, self._released = HEADER_BYTES, 0, 0
        self._seen: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._scratch = bytearray()

    def note(self, **fields: Any) -> None:
        os.write(self._index, (_encode(fields) + "\n").encode())

    def _next_file(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._number += 1
        self._file = os.open(
            f"{self._prefix}-{self._number}.safetensors", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666
        )
        # The header has room to grow, as the blanks that the format allows.
        header = b'{"__metadata__":{"heddle_format":"1"}}'
        os.write(self._file, struct.pack("<Q", HEADER_BYTES - 8) + header.ljust(HEADER_BYTES - 8))
        self._header_end, self._end, self._released = 8 + len(header), HEADER_BYTES, HEADER_BYTES
        self.bytes_left -= HEADER_BYTES
        self._seen.clear()

    def _holds(self, start: int, tensor: torch.Tensor) -> bool:
        size = tensor.nbytes
        if len(self._scratch) < size:
            self._scratch = bytearray(size)
        window = (ctypes.c_char * size).from_buffer(self._scratch)
        return os.preadv(self._file, [window], start) == size and not _memcmp(
            window, tensor.data_ptr(), size
        )

    def _release_cache(self) -> None:
        """Keeps the recording from crowding the page cache. Reused pages are also filled sooner."""
        last = self._end - CACHED_BYTES
        if last - self._released >= CACHED_BYTES:
            # One call only starts the writing of dirty pages, so each is named several times.
            first = max(self._released - 8 * CACHED_BYTES, HEADER_BYTES)
            os.posix_fadvise(self._file, first, last - first, os.POSIX_FADV_DONTNEED)
            self._released = last

    def save(self, tensor: torch.Tensor) -> dict[str, Any]:
        """Returns where it lies. What one module gives and the next takes is saved once."""
        shape = list(tensor.shape)
        key: tuple[Any, ...] = tensor.data_ptr(), tensor.dtype, *shape
        if tensor.dtype not in DTYPES:
            tensor = (
                torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.float()
            )
            shape = list(tensor.shape)
        if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_neg():
            tensor = tensor.detach().resolve_neg().contiguous().cpu()
        size = tensor.nbytes
        data = memoryview((ctypes.c_char * size).from_address(tensor.data_ptr() or 1)).cast("B")
        # Addresses are soon reused. With a sample, that seldom costs a read.
        key += (bytes(data[-SAMPLE_BYTES:]),)
        if (known := self._seen.get(key)) and self._holds(known["start"], tensor):
            return known
        if self._header_end > HEADER_BYTES - LONGEST_ENTRY:
            self._next_file()
        self._release_cache()
        written = 0
        while written < size:
            written += os.pwrite(self._file, data[written:], self._end + written)
        dtype, first = DTYPES[tensor.dtype], self._end - HEADER_BYTES
        span = [first, first + size]
        entry = f',"{self._count}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{span}}}}}'
        self._header_end += os.pwrite(self._file, entry.encode(), self._header_end - 1) - 1
        place = self._seen[key] = {
            "file": self._number,
            "name": str(self._count),
            "start": self._end,
            "dtype": dtype,
            "shape": shape,
        }
        self._count += 1
        self._end += size
        self.bytes_left -= size
        return place
