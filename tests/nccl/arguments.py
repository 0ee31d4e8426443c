"""Which tensors, types and operations a group takes, and what it makes of them."""

import torch
import torch.distributed as dist
from harness import first, full, program, variants

Op = dist.ReduceOp
TYPES = "float64 bfloat16 int8 bool int16 uint16 uint32 complex64 float8_e4m3fn float8_e4m3fnuz"


def reduced(tensor, op=Op.SUM):
    dist.all_reduce(tensor, op=op)
    return str(first(tensor)[0])


def transposed(rank):
    return (torch.arange(4.0, device="cuda") + 10 * rank).view(2, 2).t()


def strided(rank):
    return (torch.arange(8.0, device="cuda") + 10 * rank)[::2]


LAYOUTS = {"transposed": [transposed], "strided": [strided]}


@variants({name: [getattr(torch, name)] for name in TYPES.split()})
def sum_of(rank, dtype):
    return reduced(full(rank + 1, dtype=dtype))


@variants({name: [getattr(torch, name)] for name in ("int16", "uint32", "float8_e4m3fnuz")})
def broadcast_of(rank, dtype):
    tensor = full(rank + 1, dtype=dtype)
    dist.broadcast(tensor, 1)
    return first(tensor)


@program
def gather_of_int16(rank):
    whole = full(0, 8, torch.int16)
    dist.all_gather_into_tensor(whole, full(rank, dtype=torch.int16))
    return whole.tolist()


@program
def exchange_of_int16(rank):
    whole = full(0, 4, torch.int16)
    dist.all_to_all_single(whole, full(rank, dtype=torch.int16))
    return whole.tolist()


@program
def message_of_int16(rank):
    tensor = full(rank, dtype=torch.int16)
    (dist.send if rank else dist.recv)(tensor, 1 - rank)
    return first(tensor)


@variants({name.lower(): [getattr(Op, name)] for name in ("AVG", "PRODUCT", "BAND", "BOR", "BXOR")})
def integers_by(rank, op):
    return reduced(full(-3 - rank, dtype=torch.int32), op)


@variants({name.lower(): [getattr(Op, name)] for name in ("AVG", "MIN", "PRODUCT")})
def booleans_by(rank, op):
    return reduced(full(rank, dtype=torch.bool), op)


def scaled_sum_of(rank, dtype):
    return reduced(full(rank + 1, dtype=dtype), dist._make_nccl_premul_sum(2.0))


variants({"float32": [torch.float32]})(scaled_sum_of)
variants({"bfloat16": [torch.bfloat16]}, warning="factor_misread")(scaled_sum_of)
variants({"int32": [torch.int32]})(scaled_sum_of)


@program
def cpu_tensor(rank):
    return reduced(torch.ones(4))


@program
def cpu_message(rank):
    (dist.send if rank else dist.recv)(torch.ones(4), 1 - rank)


@program(backend=None, needs_gpu=True)
def cpu_tensor_with_no_backend_named(rank):
    return reduced(torch.ones(4))


@program(backend="cpu:gloo,cuda:nccl")
def both_kinds_with_both_backends(rank):
    return reduced(torch.ones(4)), reduced(full(2.0))


@program(backend="gloo")
def gpu_tensor_on_gloo(rank):
    return reduced(full(2.0))


@program(backend="gloo")
def gpu_message_on_gloo(rank):
    tensor = full(rank)
    (dist.send if rank else dist.recv)(tensor, 1 - rank)
    return first(tensor)


@program(shares_gpu=True)
def two_ranks_on_one_gpu(rank):
    return reduced(full(1.0))


@variants(LAYOUTS)
def all_reduce(rank, make):
    return reduced(make(rank))


@variants(LAYOUTS)
def broadcast(rank, make):
    dist.broadcast(tensor := make(rank), 1)
    return tensor.tolist()


@variants(LAYOUTS)
def reduce(rank, make):
    dist.reduce(tensor := make(rank), 0)
    return None if rank else tensor.tolist()


@variants(LAYOUTS)
def message(rank, make):
    (dist.send if rank else dist.recv)(tensor := make(rank), 1 - rank)
    return tensor.tolist()


@variants(LAYOUTS)
def all_gather_from(rank, make):
    own = make(rank)
    dist.all_gather(pieces := [torch.zeros(own.shape, device="cuda") for _ in range(2)], own)
    return [piece.tolist() for piece in pieces]


@variants(LAYOUTS)
def all_gather_to(rank, make):
    dist.all_gather(pieces := [make(5), make(6)], make(rank).contiguous())
    return [piece.tolist() for piece in pieces]


@variants(LAYOUTS)
def all_gather_into_tensor_from(rank, make):
    dist.all_gather_into_tensor(whole := full(0, 8), make(rank))
    return whole.tolist()


@variants(LAYOUTS)
def reduce_scatter_from(rank, make):
    own = torch.zeros(make(rank).shape, device="cuda")
    dist.reduce_scatter(own, [make(rank), make(rank + 2)])
    return own.tolist()


@variants(LAYOUTS, warning="strides_ignored")
def reduce_scatter_tensor_from(rank, make):
    dist.reduce_scatter_tensor(own := full(0, 2), make(rank))
    return own.tolist()


@variants(LAYOUTS)
def all_to_all_single_from(rank, make):
    sent = make(rank)
    dist.all_to_all_single(received := torch.zeros(sent.shape, device="cuda"), sent)
    return received.tolist()


@variants(LAYOUTS)
def all_to_all_from(rank, make):
    received = [torch.zeros(make(rank).shape, device="cuda") for _ in range(2)]
    dist.all_to_all(received, [make(rank), make(rank + 2)])
    return [piece.tolist() for piece in received]


@variants(LAYOUTS, warning="strides_ignored")
def scatter_from(rank, make):
    own = torch.zeros(make(rank).shape, device="cuda")
    dist.scatter(own, None if rank else [make(1), make(2)], 0)
    return own.tolist()


@variants(LAYOUTS)
def gather_from(rank, make):
    own = make(rank)
    pieces = None if rank else [torch.zeros(own.shape, device="cuda") for _ in range(2)]
    dist.gather(own, pieces, 0)
    return pieces and [piece.tolist() for piece in pieces]


@program
def channels_last(rank):
    tensor = torch.arange(8.0, device="cuda").view(1, 2, 2, 2)
    dist.all_reduce(tensor := tensor.contiguous(memory_format=torch.channels_last))
    return tensor.flatten().tolist()


@program
def transposed_message_to_a_plain_tensor(rank):
    tensor = transposed(1) if rank else torch.zeros(2, 2, device="cuda")
    (dist.send if rank else dist.recv)(tensor, 1 - rank)
    return tensor.tolist()


@program
def flat_message_to_a_matrix(rank):
    tensor = torch.arange(6.0, device="cuda") if rank else torch.zeros(2, 3, device="cuda")
    (dist.send if rank else dist.recv)(tensor, 1 - rank)
    return tensor.tolist()


@program
def uneven_all_gather(rank):
    dist.all_gather(pieces := [full(0, 1), full(0, 2)], full(rank + 1, rank + 1))
    return [piece.tolist() for piece in pieces]


@program
def empty_tensor(rank):
    dist.all_reduce(tensor := full(0, 0))
    return tensor.tolist()


@program
def objects(rank):
    dist.all_gather_object(every := [None, None], "x" * rank)
    return every


@program
def any_source(rank):
    dist.recv(full(0.0))


@program
def monitored_barrier(rank):
    dist.monitored_barrier()


@program(backend=None, eager=True)
def backend_follows_device_id(rank):
    return dist.get_backend(), str(dist.group.WORLD.bound_device_id is not None)


@program
def split_without_device_id(rank):
    dist.split_group(split_ranks=[[0, 1]])


@program(eager=True)
def split_with_device_id(rank):
    dist.all_reduce(tensor := full(1.0), group=dist.split_group(split_ranks=[[0, 1]]))
    return first(tensor)


@program(fault="mismatch")
def types_differ(rank):
    reduced(full(1, dtype=torch.int32 if rank else torch.float32))


@program(fault="mismatch")
def operations_differ(rank):
    reduced(full(rank + 1), Op.MAX if rank else Op.SUM)
