"""Every private name of PyTorch's that the backend, the launcher and the kernels rely on.

Any release of PyTorch may rename these, so no other module mentions one. Importing this never fails
for a missing name. Instead each feature calls `require` as it starts, which names what is missing.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import gc
import importlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from heddle._errors import Error

TRIED_VERSIONS = "2.10, 2.11, 2.13, 2.14 and 2.16"
_C10D = "torch.distributed.distributed_c10d"


class UnsupportedTorch(Error, RuntimeError):
    """This version of PyTorch lacks something that heddle needs."""


class Feature(enum.Flag):
    BACKEND = enum.auto()  # The process group, also under torchrun.
    GPU = enum.auto()  # Tensors on a GPU. A PyTorch without CUDA lacks these names.
    LAUNCH = enum.auto()  # Serving whatever backend the script names.
    DEVICE_MAPPING = enum.auto()  # Fewer GPUs than ranks.
    CPU_GPUS = enum.auto()  # No GPU. The package of that name uses these names itself.
    RECORD = enum.auto()
    RECORD_DTENSOR = enum.auto()  # Required at first use, since DTensor is slow to import.
    CHECK_DRIFT = enum.auto()
    CHECK_DTENSOR = enum.auto()
    CHECK_KERNEL = enum.auto()
    WATCH = enum.auto()
    FORECAST = enum.auto()  # A PyTorch without CUDA gets some of these from the stand-in.
    FORECAST_ON_GPU = enum.auto()


class Name:
    """The attribute `path` of `module`, which is imported only once the name is looked up."""

    all: list[Name] = []

    def __init__(self, needed_by: Feature, module: str, path: str) -> None:
        self.needed_by, self.module, self.path = needed_by, module, path
        *self._owner_path, self.attribute = path.split(".")
        Name.all.append(self)

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"

    def owner(self) -> Any:
        """A step such as `Module()` makes an instance, for attributes that only those have."""
        owner: Any = importlib.import_module(self.module)
        for step in self._owner_path:
            owner = getattr(owner, step.removesuffix("()"))
            if step.endswith("()"):
                owner = owner()
        return owner

    def get(self) -> Any:
        return getattr(self.owner(), self.attribute)

    def get_if_present(self) -> Any:
        with contextlib.suppress(AttributeError, ImportError):
            return self.get()
        return None

    def replace(self, value: Any) -> None:
        setattr(self.owner(), self.attribute, value)


def require(features: Feature) -> None:
    """Raises UnsupportedTorch unless PyTorch has every name that one of `features` needs."""
    needed = (name for name in Name.all if name.needed_by & features)
    if missing := [str(name) for name in needed if name.get_if_present() is None]:
        raise UnsupportedTorch(
            f"PyTorch {torch.__version__} is not supported: it lacks {', '.join(missing)}. "
            f"heddle has been tried with PyTorch {TRIED_VERSIONS}."
        )


def require_for_backend() -> None:
    has_gpus = torch.backends.cuda.is_built()
    require(Feature.BACKEND | Feature.GPU if has_gpus else Feature.BACKEND)


# Functions that heddle calls. They are looked up once, since some run for every collective.

disable_function_modes = Name(Feature.BACKEND, "torch", "_C.DisableTorchFunction").get_if_present()
current_raw_stream = Name(Feature.GPU, "torch", "_C._cuda_getCurrentRawStream").get_if_present()
parse_to = Name(Feature.DEVICE_MAPPING, "torch", "_C._nn._parse_to").get_if_present()
function_mode_stack = Name(
    Feature.LAUNCH, "torch.overrides", "_get_current_function_mode_stack"
).get_if_present()
sleep_on_stream = Name(Feature.CHECK_KERNEL, "torch.cuda", "_sleep").get_if_present()
DispatchMode = Name(
    Feature.CHECK_KERNEL | Feature.LAUNCH, "torch.utils._python_dispatch", "TorchDispatchMode"
).get_if_present()
tree_map = Name(Feature.LAUNCH, "torch.utils._pytree", "tree_map").get_if_present()
disable_autocast = Name(Feature.RECORD, "torch", "_C._DisableAutocast").get_if_present()
never_compiled = Name(
    Feature.RECORD | Feature.FORECAST, "torch._compile", "_disable_dynamo"
).get_if_present()
_dispatch_keys = Name(Feature.BACKEND, "torch", "_C._dispatch_keys").get_if_present()
_python_key = Name(Feature.BACKEND, "torch", "_C.DispatchKey.Python").get_if_present()
_record_function = Name(
    Feature.BACKEND, "torch", "_C._profiler._RecordFunctionFast"
).get_if_present()
_graph_task_id = Name(Feature.BACKEND, "torch", "_C._current_graph_task_id").get_if_present()

_QUEUE_CALLBACK = Name(
    Feature.BACKEND, "torch.autograd", "Variable._execution_engine.queue_callback"
)
WHEN_CUDA_STARTS = Name(Feature.LAUNCH, "torch.cuda", "_lazy_call")
MEMORY_SNAPSHOT = Name(Feature.FORECAST_ON_GPU, "torch.cuda.memory", "_snapshot")
_PROCESS_GROUPS = Name(Feature.BACKEND, _C10D, "_world.pg_map")
_DUMP_GLOO = Name(Feature.WATCH, "torch", "_C._distributed_c10d._dump_fr_trace")
# A PyTorch without CUDA lacks this one, so no feature requires it.
_DUMP_NCCL = Name(Feature(0), "torch", "_C._distributed_c10d._dump_nccl_trace")
_FRAME_EVALUATION = Name(Feature.BACKEND, "torch", "_C._dynamo.eval_frame")
Name(Feature.BACKEND, "torch", "_C._dynamo.eval_frame.set_code_exec_strategy")
_GLOO_OPTIONS = Name(Feature.LAUNCH, "torch.distributed", "ProcessGroupGloo._Options")
_BACKEND_CONFIG = Name(Feature.LAUNCH, _C10D, "BackendConfig")
_CONSTRUCTORS = Name(Feature.DEVICE_MAPPING, "torch.utils._device", "_device_constructors")
_SHARD_OFFSET = Name(
    Feature.RECORD_DTENSOR,
    "torch.distributed.tensor._utils",
    "compute_local_shape_and_global_offset",
)

# Functions that heddle replaces.

NEW_PROCESS_GROUP = Name(Feature.LAUNCH, _C10D, "_new_process_group_helper")
DEFAULT_TIMEOUT = Name(Feature.LAUNCH, _C10D, "_get_default_timeout")
RUN_BACKWARD = Name(Feature.LAUNCH | Feature.RECORD, "torch.autograd", "_engine_run_backward")
CALL_MODULE = Name(
    Feature.RECORD | Feature.CHECK_DRIFT | Feature.FORECAST, "torch.nn", "Module._call_impl"
)
SET_STREAM = Name(Feature.FORECAST, "torch", "_C._cuda_setStream")
SYNCHRONIZE = Name(Feature.FORECAST, "torch", "_C._cuda_synchronize")
RESET_PEAKS = [
    Name(Feature.FORECAST, "torch", "_C._cuda_resetPeakMemoryStats"),
    Name(Feature.FORECAST, "torch", "_C._accelerator_resetPeakStats"),
]
RECORD_MEMORY = Name(Feature.FORECAST_ON_GPU, "torch.cuda.memory", "_record_memory_history")
NEXT_BATCH = Name(Feature.RECORD, "torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__")
DTENSOR_FROM_LOCAL = Name(
    Feature.CHECK_DTENSOR, "torch.distributed.tensor._api", "_FromTorchTensor.forward"
)

# Attributes of objects, which the functions below read directly.

Name(Feature.BACKEND, "torch", "ops.aten.add.default._schema")
Name(Feature.BACKEND, "torch.autograd.profiler", "_is_profiler_enabled")
Name(Feature.LAUNCH, "torch.nn", "Module()._modules")
Name(Feature.LAUNCH, "torch.nn", "Module()._parameters")
Name(Feature.RECORD, "torch.nn", "Module()._buffers")
Name(Feature.RECORD, "torch", "Tensor._version")
Name(Feature.CHECK_DTENSOR, "torch.distributed.tensor", "DTensor._local_tensor")

_OF_ACCELERATOR = "getDeviceIndex setDeviceIndex getStream setStream getDeviceStats getMemoryInfo"
for _function in [
    *_OF_ACCELERATOR.split(),
    "resetPeakStats",
    "resetAccumulatedStats",
    "emptyCache",
]:
    Name(Feature.CPU_GPUS, "torch", f"_C._accelerator_{_function}")
Name(Feature.CPU_GPUS, "torch", "_C._DisableTorchDispatch")
Name(Feature.CPU_GPUS, "torch", "cuda._get_device_index")
Name(Feature.CPU_GPUS, "torch", "_TorchCompileInductorWrapper")

# Names that heddle uses where PyTorch has them, and can do without.

COMPILER_MODULE = "torch._dynamo"
CODE_GENERATOR_MODULE = "torch._inductor.compile_fx"
DEVICE_INDEX_FUNCTION = "_get_device_index"
# Wrappers that parallelism adds, by the name under which they hold the real module.
WRAPPED_MODULE_KEYS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
CAST_OPERATOR = "_to_copy"
UNMARKED_VIEW_OPERATOR = "_unsafe_view"  # Its schema does not say that it is a view.
ALL_GATHER_OPERATOR = "_allgather_base_"
REDUCE_SCATTER_OPERATOR = "_reduce_scatter_base_"
# The private methods that PyTorch calls on a ProcessGroup or a Work, and the method of heddle's
# subclass that answers to each.
PROCESS_GROUP_METHODS = {
    "_allgather_base": "all_gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "_start_coalescing": "begin_batch",
    "_end_coalescing": "end_batch",
    "_wait_for_pending_works": "shutdown",
    "_device_types": "_devices_once_registered",
    "_get_backend": "_serve_as_backend",
    "_set_default_timeout": "set_timeout",
    "_get_sequence_number_for_group": "_sequence_number",
    "_get_backend_name": "getBackendName",
    "_set_group_name": "setGroupName",
    "_set_group_desc": "setGroupDesc",
}
WORK_METHODS = {"_source_rank": "source_rank"}


def add_aliases(subclass: type, aliases: dict[str, str]) -> None:
    for private, own in aliases.items():
        setattr(subclass, private, inspect.getattr_static(subclass, own))


def dispatches_to_python(tensor: torch.Tensor) -> bool:
    """True of a DTensor, a fake tensor and the like, whose own memory holds no values."""
    return bool(_dispatch_keys(tensor).has(_python_key))


def is_in_backward() -> bool:
    return bool(_graph_task_id() >= 0)


def call_at_end_of_backward(callback: Any) -> None:
    _QUEUE_CALLBACK.get()(callback)


def flight_recorders() -> dict[str, Callable[[bool, bool, bool], bytes]]:
    """By backend. Each takes whether to dump calls, their stacks, and only the active ones."""
    dumps = {"gloo": _DUMP_GLOO.get(), "nccl": _DUMP_NCCL.get_if_present()}
    return {backend: dump for backend, dump in dumps.items() if dump}


def process_groups() -> dict[Any, tuple[str, Any]]:
    """For each group that has been made, the name of its backend and its store."""
    groups: dict[Any, tuple[str, Any]] = _PROCESS_GROUPS.get()
    return groups


def lone_gloo_group() -> Any:
    """A real one, of this process alone."""
    gloo = torch.distributed.ProcessGroupGloo
    options = _GLOO_OPTIONS.get()()
    options._devices, options._threads = [gloo.create_device(hostname="127.0.0.1")], 1
    return gloo(torch.distributed.HashStore(), 0, 1, options)


def backends_by_device(backend: str) -> dict[str, str]:
    """As {"cpu": "gloo", "cuda": "nccl"}."""
    return dict(_BACKEND_CONFIG.get()(torch.distributed.Backend(backend)).device_backend_map)


def written_arguments(operator: Any) -> list[tuple[int, str]]:
    """The positions and names of the arguments that an overload of an operator changes."""
    arguments = enumerate(operator._schema.arguments)
    return [(at, one.name) for at, one in arguments if one.alias_info and one.alias_info.is_write]


def fsdp_unit_of(frame: Any) -> str:
    """The unit that a frame of FSDP's works on, and nothing for any other frame."""
    file = frame.f_code.co_filename
    if file.endswith("_fsdp_param_group.py"):
        name = getattr(frame.f_locals.get("self"), "_module_fqn", None)
    elif file.endswith("fsdp/_runtime_utils.py") and "handle" in frame.f_locals:
        name = type(getattr(frame.f_locals["handle"], "_fully_sharded_module", None)).__name__
    else:
        return ""
    return f"the FSDP unit {name}" if name else "FSDP's root unit"


def fsdp_parameters_in(frame: Any) -> list[str]:
    """Those that a frame of FSDP2's gathers or reduces in one call; none for other frames."""
    if frame.f_code.co_name not in ("foreach_reduce", "foreach_all_gather"):
        return []
    return [
        getattr(one, "_param_fqn", None) or "?" for one in frame.f_locals.get("fsdp_params", ())
    ]


def fsdp_groups_of(module: Any) -> list[Any]:
    """The groups of ranks over which FSDP2 spreads the module's batch."""
    if not hasattr(module, "_get_fsdp_state"):
        return []
    states = (one._get_fsdp_state() for one in module.modules() if hasattr(one, "_get_fsdp_state"))
    units = (getattr(state, "_fsdp_param_group", None) for state in states)
    unit = next(filter(None, units), None)
    return unit.mesh_info.mesh.get_all_groups() if unit else []


def holds_communication_buffers(file: str) -> bool:
    """Whether what that file of PyTorch's allocates is FSDP's or DDP's own."""
    return "/torch/distributed/fsdp/" in file or file.endswith("/torch/nn/parallel/distributed.py")


def fused_as_by_inductor(compile_graph: Callable[[Any, Any], Any]) -> Any:
    """A backend that decomposes as Inductor does, and saves the same for the backward pass."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition
    from torch._inductor.decomposition import select_decomp_table

    return aot_autograd(
        fw_compiler=compile_graph,
        bw_compiler=compile_graph,
        decompositions=select_decomp_table(),
        partition_fn=functools.partial(min_cut_rematerialization_partition, compiler="inductor"),
        keep_inference_input_mutations=True,
    )


def take_arguments_as_list(function: Any) -> None:
    """The compiler then lets it empty the list, so that saved tensors are freed as it goes."""
    function._boxed_call = True


def profiler_span(name: str) -> Any:
    """It is no operator, which a dispatch mode would see. None unless the profiler is on."""
    return _record_function(name) if torch.autograd.profiler._is_profiler_enabled else None


_opaque_code: set[types.CodeType] = set()
_Function = TypeVar("_Function", bound=Callable[..., Any])


def opaque_to_compiler(function: _Function) -> _Function:
    """For a function that runs none of the user's code: what it calls is hidden as well."""
    _opaque_code.add(function.__code__)
    return function


@functools.cache
def hide_from_compiler() -> None:
    """For all of heddle's functions that have been imported. It may still trace through them.

    After a graph break it would compile each as it is called, and might use what it has compiled
    for one operator for another.
    """
    frames = _FRAME_EVALUATION.get()
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    skip_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    folder = os.path.dirname(__file__) + os.sep
    functions = (one for one in gc.get_objects() if type(one) is types.FunctionType)
    waiting = [one.__code__ for one in functions if one.__code__.co_filename.startswith(folder)]
    while waiting:
        code = waiting.pop()
        frames.set_code_exec_strategy(code, skip_callees if code in _opaque_code else skip)
        waiting += [one for one in code.co_consts if isinstance(one, types.CodeType)]


def schema_of(operator: Any) -> Any:
    return operator.default._schema


def tensor_constructors() -> dict[Any, list[Any]]:
    """The functions that take a device, as get_overridable_functions lists them."""
    return {_CONSTRUCTORS.owner(): list(_CONSTRUCTORS.get()())}


def modules_with_device_index_function() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.") and DEVICE_INDEX_FUNCTION in getattr(module, "__dict__", ()):
            yield module


def local_tensor(tensor: Any) -> Any:
    """This rank's piece of a DTensor, without a step of autograd. Anything else is unchanged."""
    return getattr(tensor, "_local_tensor", tensor)


def is_async_result(tensor: Any) -> bool:
    """Whether it is the wrapper that a functional collective returns."""
    return hasattr(tensor, "trigger_wait")


def awaited(tensor: Any) -> Any:
    """The result of a functional collective once it is there. Anything else is unchanged."""
    return tensor.trigger_wait() if is_async_result(tensor) else tensor


def shard_offset(dtensor: Any) -> list[int]:
    require(Feature.RECORD_DTENSOR)
    _, offset = _SHARD_OFFSET.get()(dtensor.shape, dtensor.device_mesh, dtensor.placements)
    return list(offset)


def is_inferring_shapes() -> bool:
    """Whether one of PyTorch's pipeline stages is running its module on made-up inputs."""
    frame: Any = sys._getframe() if "torch.distributed.pipelining" in sys.modules else None
    while frame:
        if "inference" in frame.f_code.co_name and "pipelining" in frame.f_code.co_filename:
            return True
        frame = frame.f_back
    return False


def dataset_of(iterator: Any) -> Any:
    """Of a DataLoader's iterator."""
    return iterator._dataset


def version_of(tensor: torch.Tensor) -> int:
    """Counts the writes to the tensor."""
    return int(tensor._version)


# The public iterators skip repeated entries, and wrappers override them.


def is_initialised(module: torch.nn.Module) -> bool:
    return "_modules" in vars(module)


def children_of(module: Any) -> dict[str, Any]:
    children: dict[str, Any] = module._modules
    return children


def parameters_of(module: Any) -> dict[str, Any]:
    parameters: dict[str, Any] = module._parameters
    return parameters


def buffers_of(module: Any) -> dict[str, Any]:
    buffers: dict[str, Any] = module._buffers
    return buffers
