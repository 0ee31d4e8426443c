"""Silent faults that `launch --check` finds without a second run."""

import pytest
from conftest import JOBS

TRAIN = """
    from torch import nn
    torch.manual_seed(rank if "unseeded" in sys.argv else 0)
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(x + rank * ("same" not in sys.argv)).square().sum().backward()
    parameters = list(model.parameters())
    if "mixed" in sys.argv and rank == 1:
        parameters = parameters[2:] + parameters[:2]
    for parameter in parameters:
        dist.all_reduce(parameter.grad)
    optimizer.step()
"""


def check(work, script, *words, flags=()):
    return work.heddle("launch", "-n", 2, "--check", "all", *flags, script, *words)


def kinds_of_warnings(run):
    run.assert_clean()
    return [warning["kind"] for warning in run.report["warnings"]]


@pytest.mark.parametrize("layout", ["ddp", "fsdp", "fsdp2", "pipeline", "zero"])
def test_correct_layouts_give_no_finding(work, layout):
    assert kinds_of_warnings(check(work, JOBS / "layouts.py", layout)) == []


def test_replicas_that_start_unequal_are_known_by_their_gradients(work):
    script = work.write(TRAIN)
    assert kinds_of_warnings(check(work, script)) == []
    fault = check(work, script, "unseeded").fault
    assert fault["kind"] == "drift" and "their reduced gradients are equal" in fault["message"]


def test_different_parameters_in_one_collective(work):
    fault = check(work, work.write(TRAIN), "mixed").fault
    assert fault["kind"] == "parameter_mixup"
    assert "0.weight" in fault["message"] and "2.weight" in fault["message"]


def test_a_tied_weight_that_two_stages_let_drift(work):
    body = """
        from torch import nn
        torch.manual_seed(0)
        weight = nn.Parameter(torch.randn(6, 6, device="cuda"))
        own = nn.Linear(6, 6, bias=False) if rank else nn.Embedding(6, 6)
        own.weight = weight
        stage = nn.ModuleDict({"head" if rank else "embed": own})
        optimizer = torch.optim.SGD(stage.parameters(), 0.1)
        dist.recv(x, 0) if rank else dist.send(x, 1)
        own(x if rank else x.long()).square().sum().backward()
        if "reduced" in sys.argv:
            dist.all_reduce(weight.grad)
        optimizer.step()
    """
    script = work.write(body)
    assert kinds_of_warnings(check(work, script, "reduced")) == []
    assert "as tied weights do" in check(work, script).fault["message"]


def test_the_same_batch_is_a_warning(work):
    with_ddp = (JOBS / "layouts.py", "ddp", "fault=same")
    assert kinds_of_warnings(check(work, *with_ddp)) == ["same_batch"]
    assert kinds_of_warnings(check(work, work.write(TRAIN), "same")) == ["same_batch"]
    assert check(work, *with_ddp, flags=["--strict"]).fault["kind"] == "same_batch"


def test_random_shards_that_start_equal_are_a_warning(work):
    body = """
        from torch import nn
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        mesh = init_device_mesh("cuda", (ranks,))
        torch.manual_seed(0 if "same" in sys.argv else rank)
        shards = {"ones": torch.ones(4), "random": torch.randn(4)}
        model = nn.ParameterDict(
            {name: DTensor.from_local(one.cuda(), mesh, [Shard(0)]) for name, one in shards.items()}
        )
        torch.optim.SGD(model.parameters(), 0.1).step()
    """
    script = work.write(body)
    assert kinds_of_warnings(check(work, script)) == []
    run = check(work, script, "same")
    assert kinds_of_warnings(run) == ["equal_shards"]
    assert "the shards of random" in run.report["warnings"][0]["message"]
