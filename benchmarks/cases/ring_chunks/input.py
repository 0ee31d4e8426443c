"""Cuts a buffer into one chunk for each rank of a ring, and loses the remainder."""


def chunks(data: bytes, ranks: int) -> list[bytes]:
    size = len(data) // ranks
    return [data[rank * size :][:size] for rank in range(ranks)]


sent = b"".join(chunks(bytes(10), 4))
assert len(sent) == 10, f"sent {len(sent)} of 10 bytes"
