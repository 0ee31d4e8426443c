"""What orders an asynchronous call before the use of its buffers."""

import torch
import torch.distributed as dist
from harness import connect, first, full, program, variants, warm


def poll(work):
    while not work.is_completed():
        pass


ORDERS = {
    "wait": [lambda work: work.wait()],
    "future": [lambda work: work.get_future().wait()],
    "callback": [lambda work: work.get_future().then(lambda done: done.value()[0].mul_(2)).wait()],
    "synchronize": [lambda work: torch.cuda.synchronize()],
    "polling": [poll],
    "barrier": [lambda work: dist.barrier()],
    "later_call": [lambda work: dist.all_reduce(full(0))],
    "wait_for_later_call": [lambda work: dist.all_reduce(full(0), async_op=True).wait()],
}
MISUSES = {
    "read": [lambda x: x + 1],
    "write": [lambda x: x[2:].zero_()],
    "list": [lambda x: x.tolist()],
}


@variants(ORDERS)
def read_after(rank, order):
    warm()
    order(dist.all_reduce(tensor := full(rank + 1), async_op=True))
    return first(tensor + 1)


@variants(MISUSES, fault="missing_wait")
def wait_comes_after(rank, use):
    warm()
    work = dist.all_reduce(tensor := full(rank + 1), async_op=True)
    use(tensor)
    work.wait()


@program(fault="missing_wait")
def result_goes_to_another_group_unawaited(rank):
    other = warm(dist.new_group([0, 1]))
    dist.all_reduce(tensor := full(1), async_op=True)
    dist.all_reduce(tensor, group=other)


@program
def result_goes_to_the_same_group_unawaited(rank):
    dist.all_reduce(tensor := full(1), async_op=True)
    dist.all_reduce(tensor, async_op=True).wait()
    return first(tensor)


@program
def other_half_is_used_meanwhile(rank):
    whole = full(1, 8)
    work = dist.all_reduce(whole[:4], async_op=True)
    whole[4:] += whole.shape[0]
    work.wait()
    return whole.tolist()


def message_in_flight(rank, use):
    connect(rank)
    tensor = full(rank + 1)
    work = (dist.isend if rank else dist.irecv)(tensor, 1 - rank)
    if rank:
        use(tensor)
    work.wait()
    return first(tensor)


@program
def send_buffer_is_read(rank):
    return message_in_flight(rank, lambda x: x + 1)


@program(fault="missing_wait")
def send_buffer_is_written(rank):
    message_in_flight(rank, lambda x: x.zero_())


@program
def send_buffer_is_written_after_the_receiver_has_answered(rank):
    connect(rank)
    tensor = full(rank + 1)
    dist.isend(tensor, 0) if rank else dist.recv(tensor, 1)
    dist.all_reduce(full(0))
    return first(tensor.add_(1))
