"""A process group without peers. A result is what it would be if all ranks were like this one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _frames, _torch_internals
from heddle._backend import calls, group, operators
from heddle._backend.calls import Peer, Tensors
from heddle._backend.work import Batch
from heddle._forecast import mail
from heddle._forecast.observer import Observer

# Sums of up to this many floats, such as losses and norms, grow with the group. Activations must
# not, or they would overflow within a few layers.
_MOST_SUMMED_FLOATS = 8


class Work(dist.Work):
    has_ended = False

    def __init__(self, outputs: Any, on_wait: Callable[[], None], held: Any) -> None:
        dist.Work.__init__(self)
        # As with NCCL, the call's tensors are not freed before somebody has waited for it.
        self.outputs, self._on_wait, self._held = outputs, on_wait, held

    def wait(self, timeout: timedelta | None = None) -> bool:
        with _torch_internals.disable_function_modes():
            self._on_wait()
        self._held, self.has_ended = None, True
        return True

    wait_on_host = synchronize = block_current_stream = is_completed = wait

    def result(self) -> Any:
        self.wait()
        return self.outputs

    def get_future(self) -> Any:
        # DDP waits in C++ at the end of the backward pass. This wait comes just before.
        if _torch_internals.is_in_backward():
            _torch_internals.call_at_end_of_backward(self.wait)
        else:
            self.wait()
        future: Any = torch.futures.Future()
        future.set_result(self.outputs)
        return future


def _fill(target: torch.Tensor, source: torch.Tensor) -> None:
    """Repeats or cuts `source` as needed."""
    if not target.numel() or (target.data_ptr(), target.shape) == (source.data_ptr(), source.shape):
        return
    if target.numel() == source.numel():
        target.copy_(source.reshape(target.shape))
    elif not source.numel() or not target.is_contiguous():
        target.zero_()
    else:
        for piece in target.view(-1).split(source.numel()):
            piece.copy_(source.reshape(-1)[: piece.numel()])


def _plain(tensors: Tensors) -> list[torch.Tensor]:
    return [calls.plain(one).detach() for one in tensors]


class Group(group.Group):
    def __init__(self, observer: Observer, options: Any) -> None:
        ranks = list(options.global_ranks_in_group) or list(range(options.group_size))
        self._observer, self._number = observer, observer.number_of_group(ranks)
        self._route = f"group{hash(tuple(ranks)) % (1 << 64)}"
        self._batch: list[Any] | None = None
        no_peers: Any = None
        super().__init__(
            no_peers, options.store, options.group_rank, ranks, options.group_id, options.timeout
        )
        operators.serve_all(Group)
        if _frames.is_called_by_users_code():
            observer.has_joined = True

    def follow(self, asked: str) -> None:
        self._takes_host_tensors = asked not in ("nccl", "cuda:nccl")

    @property
    def _devices_once_registered(self) -> tuple[torch.device, ...]:
        if self not in _torch_internals.process_groups():
            return ()
        return tuple(map(torch.device, ("cpu", "cuda")[not self._takes_host_tensors :]))

    def is_nccl_for(self, device: torch.device) -> bool:
        return False

    @contextlib.contextmanager
    def _faking(self) -> Iterator[None]:
        self._observer.has_joined = True
        with (
            _torch_internals.disable_function_modes(),
            torch.no_grad(),
            self._observer.timeline.paused(),
        ):
            yield

    def _post(
        self,
        name: str,
        size: int,
        tensors: Tensors,
        result: Any,
        opts: Any,
        peer: int = -1,
        deliver: Callable[[], None] | None = None,
    ) -> Any:
        """`size` is the bytes of the whole buffer, as nccl-tests counts them."""
        observer = self._observer
        event = observer.note_call(name, self._number, size, peer, tensors)
        pending = [deliver] if deliver else []

        def on_wait() -> None:
            with torch.no_grad(), observer.timeline.paused():
                if pending:
                    pending.pop()()
                if event is not None:
                    observer.timeline.add("wait", event)

        work = Work(result, on_wait, tensors)
        if not getattr(opts, "asyncOp", True):
            work.wait()
        elif self._batch is not None:
            self._batch.append(work)
        return work

    def _receiver(self, sender: int, route: str, target: torch.Tensor) -> Callable[[], None] | None:
        if not mail.is_delivered(target):
            return None
        name = self._observer.mail.next_name(sender, route)
        return functools.partial(self._observer.receive, name, target)

    def _sum(self, tensor: torch.Tensor, op: Any) -> None:
        is_sum = int(getattr(op, "op", op)) == int(dist.ReduceOp.SUM)
        is_count = tensor.numel() <= _MOST_SUMMED_FLOATS or not tensor.is_floating_point()
        if is_sum and is_count and tensor.dtype != torch.bool:
            tensor.mul_(len(self.ranks))

    def _call(
        self,
        name: str,
        kind: int,
        shaped: Tensors,
        inputs: Tensors,
        outputs: Tensors,
        result: list[torch.Tensor],
        opts: Any,
        op: Any = None,
        peer: Peer | None = None,
        tag: int = 0,
    ) -> Any:
        with self._faking():
            inputs, outputs, deliver = _plain(inputs), _plain(outputs), None
            size = max(sum(one.nbytes for one in side) for side in (inputs, outputs))
            held = [*inputs, *outputs]
            if name in ("all_gather", "reduce_scatter"):  # NCCL gets the list as one flat copy.
                held.append(held[0].new_empty(size, dtype=torch.uint8))
            elif name in ("gather", "scatter"):
                size = shaped[0].nbytes * len(self.ranks)
            if peer and kind in (calls.BROADCAST, calls.SCATTER):
                deliver = self._from_root(peer, inputs, outputs)
            elif kind == calls.ALL_TO_ALL:
                for target, source in zip(outputs, inputs, strict=True):
                    _fill(target, source)
            else:
                for target in outputs:
                    _fill(target, inputs[self._position if len(inputs) > 1 else 0])
                    if op is not None:
                        self._sum(target, op)
            return self._post(name, size, held, result, opts, deliver=deliver)

    def _from_root(
        self, root: Peer, inputs: Tensors, outputs: Tensors
    ) -> Callable[[], None] | None:
        """Floats stay as they are, unless they are no numbers."""
        if root.position != self._position:
            if outputs[0].is_floating_point() and outputs[0].itemsize > 1:
                outputs[0].nan_to_num_(0, 0, 0)
            return self._receiver(self.ranks[root.position], self._route, outputs[0])
        own = inputs[self._position if len(inputs) > 1 else 0]
        for target in outputs:
            _fill(target, own)
        if mail.is_delivered(own) and len(self.ranks) > 1:
            self._observer.mail.send(self._route, own)
        return None

    # These two would otherwise make a view for each of a thousand ranks.

    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Any:
        with self._faking():
            whole, piece = _plain([output, own])
            rows, at = whole.view(len(self.ranks), piece.numel()), self._position
            _fill(rows[at], piece.reshape(-1))
            for others in (rows[:at], rows[at + 1 :]):
                others.copy_(rows[at])
            return self._post("all_gather", whole.nbytes, [whole, piece], [output], opts)

    def reduce_scatter_single(
        self, output: torch.Tensor, whole: torch.Tensor, opts: Any = None
    ) -> Any:
        with self._faking():
            own, given = _plain([output, whole])
            _fill(own, given.reshape(len(self.ranks), own.numel())[self._position])
            return self._post("reduce_scatter", given.nbytes, [given, own], [output], opts)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        whole: torch.Tensor,
        output_splits: Any,
        input_splits: Any,
        opts: Any = None,
    ) -> Any:
        with self._faking():
            received, sent = _plain([output, whole])
            # Such as counts of tokens. All ranks would send this one what it sends itself.
            is_even = len(set(input_splits or ())) < 2
            has_counts = is_even and sent.numel() > 0 and not sent.is_floating_point()
            if has_counts:
                self._observer.made_up.note("routes by")
            _fill(received, sent.chunk(len(self.ranks))[self._position] if has_counts else sent)
            # Context parallelism passes its blocks round a ring in that way.
            name = "permute" if sum(map(bool, input_splits or ())) == 1 else "all_to_all"
            size = max(sent.nbytes, received.nbytes)
            return self._post(name, size, [sent, received], [output], opts)

    def send(self, tensors: Any, destination: int, tag: int = 0) -> Any:
        with self._faking():
            (own,), peer = _plain([group.only(tensors)]), self.ranks[destination]
            if mail.is_delivered(own):
                self._observer.mail.send(f"rank{peer}", own)
            return self._post("send", own.nbytes, [own], [own], None, peer)

    def recv(self, tensors: Any, source: int | None, tag: int = 0) -> Any:
        if source is None:
            raise NotImplementedError("a forecast cannot tell which rank a recv would hear from")
        with self._faking():
            (own,), peer = _plain([group.only(tensors)]), self.ranks[source]
            # Random values, since a GPU multiplies zeros faster.
            own.normal_() if own.is_floating_point() and own.itemsize > 1 else own.zero_()
            deliver = self._receiver(peer, f"rank{self.ranks[self._position]}", own)
            return self._post("recv", own.nbytes, [own], [own], None, peer, deliver)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Any:
        return self.recv(tensors, None, tag)

    def barrier(self, opts: Any = None, timeout: Any = None) -> Any:
        with self._faking():
            return self._post("barrier", 0, [], [], opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    def begin_batch(self, device: Any) -> None:
        self._batch = []

    def end_batch(self, device: Any) -> Any:
        works, self._batch = self._batch or [], None
        return Batch(works, [])

    def shutdown(self) -> None:
        pass

    alltoall_base = all_to_all_single


_torch_internals.add_aliases(Group, _torch_internals.PROCESS_GROUP_METHODS)
