"""What a call holds up: the host, the caller's stream, or the group's."""

import torch
import torch.distributed as dist
from harness import first, full, program, variants, wait, warm
from messages import in_turn


def two_groups(warmed):
    groups = [dist.new_group([0, 1]) for _ in range(2)]
    return [warm(group) for group in groups] if warmed else groups


def opposite_orders(rank, groups, async_op):
    pairs = [(full(1.0), groups[0]), (full(2.0), groups[1])]
    ordered = pairs[::-1] if rank else pairs
    wait(filter(None, [dist.all_reduce(x, group=g, async_op=async_op) for x, g in ordered]))
    return first(*(tensor for tensor, _ in pairs))


@program
def new_groups_in_opposite_orders(rank):
    return opposite_orders(rank, two_groups(warmed=False), async_op=True)


@program(eager=True)
def new_groups_in_opposite_orders_with_device_id(rank):
    return opposite_orders(rank, two_groups(warmed=False), async_op=True)


@program(warning="may_hang")
def used_groups_in_opposite_orders(rank):
    return opposite_orders(rank, two_groups(warmed=True), async_op=True)


@program
def used_groups_in_opposite_orders_blocking(rank):
    return opposite_orders(rank, two_groups(warmed=True), async_op=False)


@program(warning="may_hang")
def used_groups_in_opposite_orders_on_two_streams(rank):
    work = [(full(n + 1), group, torch.cuda.Stream()) for n, group in enumerate(two_groups(True))]
    torch.cuda.synchronize()
    for tensor, group, stream in work[::-1] if rank else work:
        with torch.cuda.stream(stream):
            dist.all_reduce(tensor, group=group)
    torch.cuda.synchronize()
    return first(*(tensor for tensor, _, _ in work))


@program(warning="may_hang")
def small_broadcast_crosses_another_group(rank):
    one, other = two_groups(warmed=True)
    news, total = full(rank + 1), full(1)
    dist.broadcast(full(0), 0, one)
    in_turn(rank, lambda: dist.broadcast(news, 0, one), lambda: dist.all_reduce(total, group=other))
    return first(news, total)


def crossing(rank, step, warmed=True):
    """Rank 0 takes the step before a barrier of the hosts, and rank 1 after it."""
    host, tensors = dist.new_group(backend="gloo"), [full(1.0), full(2.0)]
    if warmed:
        step(*tensors)
        torch.cuda.synchronize()
    in_turn(rank, lambda: step(*tensors), lambda: dist.barrier(host))
    return first(*tensors)


GO_ON = {
    "all_reduce": [lambda x, y: dist.all_reduce(x)],
    "two_all_reduces": [lambda x, y: (dist.all_reduce(x), dist.all_reduce(y))],
    "a_wait": [lambda x, y: dist.all_reduce(x, async_op=True).wait()],
    "other_work": [lambda x, y: (dist.all_reduce(x), y.add_(1))],
    "work_on_the_result": [lambda x, y: (dist.all_reduce(x), y.add_(x / 2))],
}
BLOCK = {
    "item": [lambda x, y: (dist.all_reduce(x), x[0].item())],
    "synchronize": [lambda x, y: (dist.all_reduce(x), torch.cuda.synchronize())],
    "barrier": [lambda x, y: dist.barrier()],
}


@variants(GO_ON, warning="may_hang")
def host_passes(rank, step):
    return crossing(rank, step)


@variants(BLOCK)
def host_stops_at(rank, step):
    return crossing(rank, step)


@program
def host_stops_at_item_of_another_tensor(rank):
    return crossing(rank, lambda x, y: (dist.all_reduce(x), y[0].item()))


@program
def host_stops_at_first_all_reduce(rank):
    return crossing(rank, lambda x, y: dist.all_reduce(x), warmed=False)


@program(eager=True)
def host_stops_at_first_all_reduce_with_device_id(rank):
    return crossing(rank, lambda x, y: dist.all_reduce(x), warmed=False)


@program
def asynchronous_call_crosses_a_host_barrier(rank):
    works = []
    crossing(rank, lambda x, y: works.append(dist.all_reduce(full(1.0), async_op=True)))
    wait(works)


@program
def one_rank_calls_once_more(rank):
    host = dist.new_group(backend="gloo")
    for _ in range(2 + rank):
        warm()
    dist.barrier(host)
