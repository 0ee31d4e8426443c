"""Rules for the package's own source: its imports, PyTorch's private names, and the C layout."""

import ast
import graphlib
import pathlib
import re

import pytest
import torch
import torch.distributed as dist
from heddle._backend import core
from heddle._torch_internals import Feature

import heddle
from heddle import _torch_internals

PACKAGE = pathlib.Path(heddle.__file__).parent
MODULES = {
    ".".join(("heddle", *file.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): ast.parse(file.read_text())
    for file in PACKAGE.rglob("*.py")
}
# The worker of `check` only recognises some of PyTorch's modules by name, and needs none of them.
# The stand-in for GPUs is an implementation of private names, and two modules read the
# frameworks' shards and PyTorch's files.
BOUND_BY_THE_RULE = {
    name: tree
    for name, tree in MODULES.items()
    if name != "heddle._torch_internals"
    and not name.startswith(
        (
            "heddle._check",
            "heddle._launch.cpu_gpus",
            "heddle._record.frameworks",
            "heddle._archives",
        )
    )
}
PYTHONS_OWN = {"_bootstrap_inner", "_current_frames", "_getframe", "_io", "_run_module_as_main"}
PYTHONS_OWN |= {"_shutdown", "_wait_for_tstate_lock", "_worker", "_replace", "_make", "_bootstrap"}


def imported_names(tree):
    """Also those within functions, and those given to importlib.import_module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "import_module":
            yield from (one.value for one in node.args if isinstance(one, ast.Constant))


def test_the_import_graph_has_no_cycle():
    graph = {
        module: {
            name if name in MODULES else name.rpartition(".")[0]
            for name in imported_names(tree)
            if name != "heddle._native"
        }
        for module, tree in MODULES.items()
    }
    assert "heddle._operators" in graph["heddle._kernels"]
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises on a cycle.
    assert order.index("heddle._launch.rank") < order.index("heddle._launch.runner")


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def private_names_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            yield node.attr
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and (is_private(text) or text.startswith("torch._")):
            yield text
    for name in imported_names(tree):
        if name.startswith("torch."):
            yield from filter(is_private, name.split("."))


def members_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if getattr(node.value, "id", "") == "self":
                yield node.attr
        elif isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.FunctionDef):
                    yield member.name
                elif isinstance(member, ast.AnnAssign):
                    yield member.target.id
                elif isinstance(member, ast.Assign):
                    names = (one for target in member.targets for one in ast.walk(target))
                    yield from (one.id for one in names if isinstance(one, ast.Name))


def test_no_other_module_uses_a_private_name_of_torch():
    own = {name for tree in BOUND_BY_THE_RULE.values() for name in members_defined_in(tree)}
    foreign = {
        module: names
        for module, tree in BOUND_BY_THE_RULE.items()
        if (names := set(private_names_in(tree)) - own - PYTHONS_OWN)
    }
    assert foreign == {}
    # To override a private method is to rely on it too.
    inherited = {*dir(dist.ProcessGroup), *dir(dist.Work), *dir(torch.futures.Future)}
    assert set(filter(is_private, own & inherited)) == set()


def test_the_search_for_private_names_sees_each_way_to_use_one():
    source = "from torch.utils import _device; torch._C.f(x._version, getattr(x, '_local_tensor'))"
    found = set(private_names_in(ast.parse(source)))
    assert found == {"_device", "_C", "_version", "_local_tensor"}


def test_a_missing_name_stops_only_the_features_that_need_it(monkeypatch):
    needs_cuda = Feature.GPU | Feature.FORECAST
    _torch_internals.require(~needs_cuda)
    monkeypatch.delattr(torch.nn.Module, "_call_impl")
    _torch_internals.require(~(needs_cuda | Feature.RECORD | Feature.CHECK_DRIFT))
    with pytest.raises(heddle.Error, match=r"lacks torch\.nn\.Module\._call_impl\. "):
        _torch_internals.require(Feature.RECORD)


def test_launch_names_an_unsupported_torch_and_what_it_lacks(work):
    removal = "from torch.distributed import distributed_c10d as d\ndel d._get_default_timeout"
    work.write(removal, "sitecustomize.py", "")
    work.environment["PYTHONPATH"] = str(work.folder)
    run = work.launch("", ranks=2)
    assert run.status == 2 and "Traceback" not in run.err, run.err
    assert f"PyTorch {torch.__version__} is not supported" in run.err
    assert "distributed_c10d._get_default_timeout" in run.err


def test_the_backend_refuses_an_unsupported_torch_without_the_launcher(monkeypatch):
    monkeypatch.delattr(torch._C, "_current_graph_task_id")
    with pytest.raises(RuntimeError, match=r"not supported: it lacks torch\._C\._current_graph"):
        dist.init_process_group("heddle", store=dist.HashStore(), rank=0, world_size=1)


PAIR = "struct Pair 16\nfield Pair count int64 0\nfield Pair seconds double 8\n"


def test_a_format_is_built_from_what_the_library_declares():
    assert core.Layout(PAIR).format_of("Pair", "count seconds") == "qd"


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        (PAIR, "count"),
        (PAIR, "seconds count"),
        (PAIR.replace("Pair 16", "Pair 24"), "count seconds"),
        (PAIR.replace("double 8", "double 12"), "count seconds"),
        ("union Pair 8", ""),
    ],
)
def test_a_layout_that_differs_is_refused(text, filled):
    with pytest.raises(core.LayoutError, match="does not fit this package"):
        core.Layout(text).format_of("Pair", filled)


def test_a_constant_that_the_library_lacks_is_refused():
    assert core.layout().constant("CallKind", "barrier") == 0
    with pytest.raises(core.LayoutError, match="no CallKind 'shuffle'"):
        core.layout().constant("CallKind", "shuffle")
