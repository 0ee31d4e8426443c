"""The messages of heddle/core/channel.h."""

import json
import socket
import struct
from typing import Any


def send(channel: socket.socket, *fields: object) -> None:
    parts = (x if isinstance(x, bytes) else str(x).encode(errors="replace") for x in fields)
    body = b"".join(struct.pack("I", len(part)) + part for part in parts)
    channel.sendall(struct.pack("I", len(body)) + body)


def receive(channel: socket.socket) -> tuple[list[bytes], list[int]]:
    """The fields, and any descriptor. There are none once the other end has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, 4, 1, socket.MSG_WAITALL)
    body = channel.recv(struct.unpack("I", header)[0], socket.MSG_WAITALL) if header else b""
    fields = []
    while body:
        end = 4 + struct.unpack_from("I", body)[0]
        fields.append(body[4:end])
        body = body[end:]
    return fields, descriptors


def send_json(channel: socket.socket, message: dict[str, Any]) -> None:
    # Escaped, the surrogates of a file name that is no UTF-8 would make the JSON invalid.
    send(channel, json.dumps(message, ensure_ascii=False))


def receive_json(channel: socket.socket) -> tuple[dict[str, Any] | None, list[int]]:
    fields, descriptors = receive(channel)
    return json.loads(fields[0]) if fields else None, descriptors
