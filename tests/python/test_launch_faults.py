import pytest
from conftest import ROOT

MISMATCHES = {
    "shape": "dist.all_reduce(x.view(6, 4))",
    "dtype": "dist.all_reduce(x.int())",
    "reduce op": "dist.all_reduce(x, dist.ReduceOp.MAX)",
    "operation": "dist.broadcast(x, 0)",
}


def assert_fault(run, kind, ranks, sites):
    assert run.fault, run.err
    assert (run.status, run.fault["kind"], run.fault["ranks"]) == (1, kind, ranks), run.err
    assert run.fault["sites"] == sites, run.err
    assert run.err.count(run.fault["message"]) == 1


@pytest.mark.parametrize("aspect", MISMATCHES)
def test_a_call_that_differs(work, aspect):
    run = work.launch(f"""
        if rank == 1:
            {MISMATCHES[aspect]}  # odd
        else:
            dist.all_reduce(x)  # usual
    """)
    assert_fault(run, "mismatch", [1], [work.site("odd"), work.site("usual")])
    assert f"rank 1 differs from the others in the {aspect}" in run.err
    assert "Traceback" not in run.err


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("dist.broadcast(x, int(rank == 2))", "in the root"),
        (
            "dist.all_to_all_single(x.clone(), x, None, [2, 0, 1, 1] if rank == 2 else None)",
            "sends 48 bytes",
        ),
    ],
)
def test_roots_and_splits(work, call, words):
    run = work.launch(f"{call}  # call")
    assert_fault(run, "mismatch", [2], [work.site("call")])
    assert words in run.err


def test_a_rank_that_skips_the_call_and_exits(work):
    run = work.launch("""
        if rank == 1:
            sys.exit(0)  # leaves
        dist.all_reduce(x)  # waits
    """)
    assert_fault(run, "exit", [1], [work.site("leaves"), work.site("waits")])


def test_a_call_that_only_one_rank_makes(work):
    run = work.launch("""
        dist.barrier()  # last
        if rank == 0:
            dist.all_reduce(x, async_op=True)  # extra
    """)
    assert_fault(run, "exit", [0], [work.site("extra"), work.site("last")])


@pytest.mark.parametrize(
    ("death", "words"),
    [("raise KeyError('lr')", "raised KeyError: 'lr'"), ("ctypes.string_at(0)", "SIGSEGV")],
)
def test_a_rank_that_crashes(work, death, words):
    run = work.launch(f"""
        import ctypes
        dist.barrier()
        if rank == 3:
            {death}  # dies
        dist.all_reduce(x)  # waits
    """)
    assert_fault(run, "crash", [3], [work.site("dies"), work.site("waits")])
    assert words in run.fault["message"]


def test_two_groups_in_opposite_order(work):
    run = work.launch("""
        a, b = dist.new_group(), dist.new_group()
        dist.barrier()
        if rank == 1:
            dist.all_reduce(x, group=b)  # odd
        dist.all_reduce(x, group=a)  # usual
    """)
    assert_fault(run, "deadlock", [1], [work.site("odd"), work.site("usual")])


def test_a_cycle_of_sends_is_found_while_others_still_run(work):
    run = work.launch("""
        if rank < 2:
            dist.send(x, 1 - rank)  # sends
        if rank == 2:
            dist.recv(x, 0)  # bystander
        time.sleep(600)
    """)
    assert_fault(run, "deadlock", [0, 1], [work.site("sends"), work.site("bystander")])


def test_a_deadlock_inside_ddp(work):
    run = work.launch(
        """
        other = dist.new_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 1).cuda())
        loss = model(x).sum()
        if rank == 2:
            dist.all_reduce(x, group=other)  # odd
        loss.backward()  # usual
        """,
        ranks=3,
    )
    assert_fault(run, "deadlock", [2], [work.site("odd"), work.site("usual")])


def test_a_stalled_rank_shows_its_stack(work):
    body = """
        import datetime
        def load_batch():
            time.sleep(600)  # stalls
        dist.barrier()
        group = dist.new_group(timeout=datetime.timedelta(seconds=1))
        if rank == 2:
            load_batch()
        dist.barrier(group)  # waits
    """
    run = work.launch(body)
    assert_fault(run, "stall", [2], [work.site("stalls"), work.site("waits")])
    assert f"{work.site('stalls')} in load_batch" in run.err


def test_swapped_calls_warn_once_and_fail_when_strict(work):
    body = """
        for _ in range(3):
            if rank == 1:
                dist.all_reduce(x + 1)  # odd
            else:
                dist.all_reduce(x)  # usual
    """
    run = work.launch(body)
    run.assert_clean()
    sites = [work.site("odd"), work.site("usual")]
    assert [(w["ranks"], w["sites"]) for w in run.report["warnings"]] == [([1], sites)]
    assert run.err.count("warning") == 1
    assert_fault(work.launch(body, "--strict"), "call_site", [1], sites)


def test_the_first_nan(work):
    body = """
        dist.all_reduce(x * -float("inf"), dist.ReduceOp.MAX)
        x[1, 2] = float("nan") if rank == 2 else 0
        dist.all_reduce(x)  # first
        dist.all_reduce(x)
    """
    assert_fault(work.launch(body, "--check", "nan"), "not_finite", [2], [work.site("first")])


MESH = """
        from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
        mesh = init_device_mesh("cuda", (ranks,))
"""


@pytest.mark.parametrize(
    ("line", "kind", "ranks"),
    [
        ("DTensor.from_local(x + (rank == 1), mesh, [Replicate()])", "false_replicate", [1]),
        ("DTensor.from_local(x[: 4 - (rank == 3)], mesh, [Shard(0)])", "uneven_shards", [3]),
        ("DTensor.from_local(x, mesh, [Shard(0)]).sum().item()", "partial_read", [0, 1, 2, 3]),
    ],
)
def test_placements_that_mislead(work, line, kind, ranks):
    body = f"""{MESH}
        if rank == 0:
            DTensor.from_local(x * 9, mesh, [Replicate()])
        dist.barrier()
        {line}  # wrong
    """
    assert_fault(work.launch(body, "--check", "dtensor"), kind, ranks, [work.site("wrong")])


def test_norm_weights_that_drift_under_tensor_parallelism(work):
    body = """
        torch.manual_seed(rank)
        from torch import nn
        model = nn.ModuleDict({"column": nn.Linear(6, 6), "norm": nn.LayerNorm(6)})
        torch.nn.init.zeros_(model.cuda().column.bias)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(1, 5):
            optimizer.zero_grad()
            model.norm(model.column(x)).pow(3).sum().backward()
            for parameter in model.norm.parameters():
                total = parameter.grad.clone()
                dist.all_reduce(total)
                if step < 3 or rank != 1:
                    parameter.grad = total
            optimizer.step()  # step
    """
    run = work.launch(body, "--check", "drift")
    assert_fault(run, "drift", [1], [work.site("step")])
    assert "norm.weight differ after step 3" in run.err
    run = work.launch(body, "--check", "drift", "--sharded", "norm.*")
    assert run.fault is None and "compared no replicas" in run.report["untested"]


def test_the_example_that_hangs(work):
    run = work.heddle("launch", "-n", 4, ROOT / "examples/reduce/moe_job.py")
    assert (run.fault["kind"], run.fault["ranks"]) == ("deadlock", [0])


def test_a_call_names_its_parameter_and_the_line_that_led_to_it(work):
    work.write("import torch.distributed as d\ndef total(x): d.all_reduce(x)", "sums.py", "")
    body = """
        import sums
        net = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.Linear(3, 2)).cuda()
        net(x).sum().backward()
        sums.total(net[rank].weight.grad)  # call
    """
    message = work.launch(body, ranks=2).fault["message"]
    assert f"for the gradient of 1.weight, under {work.site('call')}, at sums.py:2" in message


def test_a_call_names_its_fsdp_unit(work):
    body = """
        from torch.distributed.fsdp import fully_shard
        net = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 2))
        fully_shard(net[1]), fully_shard(net)
        if rank:
            net[0].register_forward_hook(lambda *_: dist.barrier())
        net(x)
    """
    assert "for the FSDP unit 1" in work.launch(body, ranks=2).fault["message"]


def test_a_partial_that_pytorch_itself_reads_is_no_fault(work):
    body = """
        from torch.distributed.fsdp import fully_shard
        torch.nn.init.trunc_normal_(fully_shard(torch.nn.Linear(8, 8)).weight)
    """
    work.launch(body, "--check", "dtensor", ranks=2).assert_clean()


def test_objects_on_the_gpu_that_nobody_has_set(work):
    body = """
        dist.all_reduce(x)
        torch.cuda.set_device(0)
        dist.all_gather_object([None] * ranks, rank)
    """
    run = work.launch(body, "--device", "cpu", ranks=2)
    assert run.fault["kind"] == "deadlock" and "on cuda:0 and not cuda:1" in run.fault["message"]
