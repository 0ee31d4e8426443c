"""How sends and receives are matched and ordered."""

import torch.distributed as dist
from harness import batch, connect, first, full, program, variants, wait, warm
from torch.distributed import irecv, isend

# Elements of four bytes, by the size of the message.
BUFFERED = {"16B": [4], "64KiB": [1 << 14], "512KiB": [1 << 17], "1MiB": [1 << 18]}
LARGE = {"2MiB": [1 << 19], "4MiB": [1 << 20], "8MiB": [1 << 21]}


def in_turn(rank, *steps):
    """Rank 0 takes the steps in order, and rank 1 backwards."""
    return [step() for step in (steps[::-1] if rank else steps)]


def exchange(rank, *calls, count=4):
    outbox, inbox = full(rank + 1, count), full(0, count)
    wait([call(outbox if call is isend else inbox, 1 - rank) for call in calls])
    return first(inbox)


@program
def tags_differ(rank):
    tensor = full(rank)
    dist.send(tensor, 0, tag=7) if rank else dist.recv(tensor, 1, tag=3)
    return first(tensor)


@program
def tags_out_of_order(rank):
    tensors = {tag: full(tag * rank) for tag in (1, 2)}
    for tag in (1, 2) if rank else (2, 1):
        (dist.send if rank else dist.recv)(tensors[tag], 1 - rank, tag=tag)
    return first(*tensors.values())


@variants({"16B": [4], "32MiB": [1 << 23]})
def one_sends_first(rank, count):
    return exchange(rank, *((isend, irecv) if rank else (irecv, isend)), count=count)


@program
def both_receive_first(rank):
    return exchange(rank, irecv, isend)


@program
def both_receive_first_once_connected(rank):
    connect(rank)
    return exchange(rank, irecv, isend)


@program(eager=True)
def both_receive_first_with_device_id(rank):
    return exchange(rank, irecv, isend)


@program(fault="deadlock")
def both_send_first(rank):
    return exchange(rank, isend, irecv)


@program(eager=True, fault="deadlock")
def both_send_first_with_device_id(rank):
    return exchange(rank, isend, irecv)


@variants(BUFFERED | LARGE, warning="may_hang")
def both_send_first_once_connected(rank, count):
    connect(rank)
    return exchange(rank, isend, irecv, count=count)


@variants({"32MiB": [1 << 23]})
def both_send_too_much_first(rank, count):
    connect(rank)
    return exchange(rank, isend, irecv, count=count)


@program(warning="may_hang")
def both_block_in_send_once_connected(rank):
    connect(rank)
    inbox = full(0)
    dist.send(full(rank + 1), 1 - rank)
    dist.recv(inbox, 1 - rank)
    return first(inbox)


@program(warning="may_hang")
def both_block_in_many_sends(rank):
    connect(rank)
    tensor = full(rank)
    for call in [dist.send] * 200 + [dist.recv] * 200:
        call(tensor, 1 - rank)


@variants({"receive": [irecv, isend], "send": [isend, irecv]})
def batch_that_begins_with_a(rank, *calls):
    tensors = {isend: full(rank + 1), irecv: full(0)}
    wait(batch(*((call, tensors[call], 1 - rank) for call in calls)))
    return first(tensors[irecv])


@program
def works_of_a_batch(rank):
    works = batch((isend, full(1), 1 - rank), (irecv, full(0), 1 - rank))
    wait(works)
    return len(works)


@program
def receive_and_send_in_two_batches(rank):
    outbox, inbox = full(1), full(0)
    wait(batch((isend, outbox, 1 - rank), (irecv, inbox, 1 - rank)))
    wait(batch((irecv, inbox, 1 - rank)) + batch((isend, outbox, 1 - rank)))


def batch_against_a_lone_receive(rank):
    warm()
    tensor = full(rank)
    wait(batch((isend, tensor, 0)) if rank else [irecv(tensor, 1)])
    return first(tensor)


program(batch_against_a_lone_receive)
variants({"with_device_id": []}, eager=True)(batch_against_a_lone_receive)


@program
def batch_to_oneself(rank):
    inbox = full(0)
    wait(batch((isend, full(rank + 1), rank), (irecv, inbox, rank)))
    return first(inbox)


@program
def first_send_crosses_a_host_barrier(rank):
    host, tensor, works = dist.new_group(backend="gloo"), full(rank), []
    call = isend if rank else irecv
    in_turn(rank, lambda: works.append(call(tensor, 1 - rank)), lambda: dist.barrier(host))
    wait(works)


def message_crosses_all_reduce(rank):
    warm()
    connect(rank)
    message, total, works = full(rank), full(1), []
    call = isend if rank else irecv
    in_turn(rank, lambda: works.append(call(message, 1 - rank)), lambda: dist.all_reduce(total))
    wait(works)
    return first(message, total)


program(message_crosses_all_reduce)
variants({"with_device_id": []}, eager=True)(message_crosses_all_reduce)


@program
def batch_crosses_all_reduce(rank):
    warm()
    message, total, works = full(rank), full(1), []
    own = isend if rank else irecv, message, 1 - rank
    wait(batch(own))
    in_turn(rank, lambda: works.extend(batch(own)), lambda: dist.all_reduce(total))
    wait(works)


def ring(rank, *calls):
    ends = {isend: (full(rank), (rank + 1) % 3), irecv: (full(-1), (rank - 1) % 3)}
    wait([call(*ends[call]) for call in calls])
    return first(ends[irecv][0])


@program(ranks=3)
def ring_in_which_all_send_first(rank):
    return ring(rank, isend, irecv)


@program(ranks=3)
def ring_in_which_all_receive_first_once_connected(rank):
    ring(rank, *((irecv, isend) if rank else (isend, irecv)))
    return ring(rank, irecv, isend)


@program(ranks=3)
def ring_in_a_batch(rank):
    inbox = full(-1)
    wait(batch((irecv, inbox, (rank - 1) % 3), (isend, full(rank), (rank + 1) % 3)))
    return first(inbox)


def batch_without_a_rank(rank):
    host, tensor = dist.new_group(backend="gloo"), full(rank)
    if rank < 2:
        wait(batch((isend if rank else irecv, tensor, 1 - rank)))
    value = first(tensor)
    dist.barrier(host)
    return value


program(ranks=3)(batch_without_a_rank)
variants({"with_device_id": []}, ranks=3, eager=True)(batch_without_a_rank)


@program(ranks=3)
def batch_without_a_rank_after_a_collective(rank):
    warm()
    return batch_without_a_rank(rank)
