import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT

import heddle


def random(*shape, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype)


def attention(q, k, v, causal):
    heads_first = (x.transpose(1, 2).double() for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal)
    return out.transpose(1, 2).to(q.dtype)


def gated_mlp(x, gate, up, down):
    return (torch.nn.functional.silu(x @ gate) * (x @ up)) @ down


def test_it_imports_and_computes_without_torch():
    script = (
        "import sys, heddle, numpy as np; x = np.ones((1, 2, 1, 4), 'f');"
        "assert type(heddle.attention(x, x, x)) is np.ndarray and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_of_strided_tensors(device, dtype):
    q, k, v = random(2, 37, 3, 4, 16, device=device, dtype=dtype).unbind(2)
    out = heddle.attention(q, k, v, causal=True)
    assert (type(out), out.dtype, out.device) == (torch.Tensor, dtype, q.device)
    heddle.assert_close(out, attention(q, k, v, True))


def test_gated_mlp_with_transposed_weights(device):
    x, gate, up, down = (
        random(*s, device=device) for s in ((2, 5, 16), (40, 16), (16, 40), (16, 40))
    )
    arguments = x, gate.t(), up, down.t()
    heddle.assert_close(heddle.gated_mlp(*arguments), gated_mlp(*arguments))


def test_kernels_run_on_the_current_stream(device):
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    source = random(1, 64, 2, 64, device=device)
    heddle.attention(source, source, source)
    x = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(source)
        out = heddle.attention(x, x, x).cpu()
    heddle.assert_close(out, attention(source, source, source, False))


def test_custom_operators(device):
    q = random(1, 9, 2, 8, device=device)
    torch.library.opcheck(torch.ops.heddle.attention, (q, q, q, True))
    compiled = torch.compile(
        lambda x: heddle.attention(x, x, x) + 1, backend="aot_eager", fullgraph=True
    )
    heddle.assert_close(compiled(q), attention(q, q, q, False) + 1)
    with pytest.raises(RuntimeError, match="no backward pass"):
        heddle.attention(q.requires_grad_(), q, q).sum().backward()


def test_sharded_tensors(device):
    mesh = heddle.DeviceMesh((2, 3), device)
    x, gate, down = (
        random(7, 8, device=device),
        random(8, 10, device=device),
        random(10, 8, device=device),
    )
    rows = heddle.DTensor.distribute(x, mesh, "S0,R")
    assert torch.equal(rows.local(3), x[4:])
    assert rows.local(3).data_ptr() == rows.local(3).data_ptr() != rows.local(4).data_ptr()
    columns, inner = (
        heddle.DTensor.distribute(w, mesh, p) for w, p in ((gate, "R,S1"), (down, "R,S0"))
    )
    product = rows @ columns @ inner
    assert (product.shape, product.placements) == ((7, 8), "S0,Psum")
    heddle.assert_close((2 * product.redistribute("R,S1") - rows).gather(), 2 * x @ gate @ down - x)
    heddle.assert_close(
        heddle.gated_mlp(rows, columns, columns, inner).gather(), gated_mlp(x, gate, gate, down)
    )
    pieces = heddle.DTensor.from_local([x.cpu().numpy()] * 6, mesh, "Psum,R")
    np.testing.assert_array_equal(pieces.gather(), 2 * x.cpu().numpy())


def test_the_assertion_locates_the_fault():
    expected = random(2, 50, 16).numpy()
    actual = expected.copy()
    actual[:, 40:] *= 4
    with pytest.raises(AssertionError, match=r"tokens 40\.\.49"):
        heddle.assert_close(actual, expected)
    report = heddle.diff(actual, expected)
    assert not report and report["findings"][0]["bad"]["token"] == [[40, 49]]
    heddle.assert_close(actual[:, 39::-1], expected[:, 39::-1].copy())


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: heddle.attention([1], x, x), "not list"),
        (lambda x: heddle.attention(x, x, x[..., :2]), "Attention"),
        (lambda x: heddle.diff(x.astype(complex), x), "no other type"),
        (lambda x: heddle.diff(x.astype(">f4"), x), "DLPack"),
        (lambda x: heddle.DTensor.distribute(x, heddle.DeviceMesh("2x2"), "S0"), "placement"),
        (lambda x: heddle.check("missing.cu", op="mha"), "missing.cu|CUDA"),
        (lambda x: heddle.check(op="mha", no_such_flag=1), "no-such-flag"),
    ],
)
def test_bad_usage(call, reason):
    with pytest.raises(heddle.UsageError, match=reason):
        call(np.ones((1, 2, 1, 4), "f"))


def test_an_error_is_its_own_message_whatever_else_was_printed(tmp_path):
    kernel = tmp_path / "heddle: kernel.c"
    kernel.write_text("void f(const float* x, float* out, int rows, int cols) {}")
    with pytest.raises(heddle.UsageError) as raised:
        heddle.check(kernel, shape="rows=0", verbose=True)
    assert str(raised.value) == "rows is 0, but must be at least 1"


def test_fabric():
    report = heddle.fabric(simulate=8, fault=["gpu=5:0.8"], suite="pairwise")
    assert not report.ok and report["diagnosis"]["gpus"] == [5]


def test_fabric_reads_saved_results(tmp_path):
    saved = tmp_path / "run.json"
    run = heddle.fabric(simulate=8, fault="gpu=5:0.8", testcase="device_to_device_unidir_write_ce")
    saved.write_text(json.dumps(dict(run)))
    assert heddle.fabric("diagnose", saved)["diagnosis"]["gpus"] == [5]
    heddle.fabric("plot", saved, path=tmp_path, file_format="html")
    assert (tmp_path / "fabric.html").exists()


def test_launch(tmp_path):
    job = tmp_path / "job.py"
    job.write_text(
        "import sys, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "print('got', *sys.argv[1:], flush=True)\n"
        "dist.barrier()\n"
        "if dist.get_rank() == 0: dist.barrier()\n"
    )
    report = heddle.launch(job, "--lr", "3", n=2, device="cpu")
    assert (report.status, report["fault"]["kind"], report["fault"]["ranks"]) == (1, "exit", [1])
    assert "got --lr 3" in str(report) and "job.py:5" in str(report)


def test_mesh_and_info():
    assert [rank["shape"] for rank in heddle.mesh("2", (5,), "S0")["ranks"]] == [[3], [2]]
    assert heddle.mesh("2", (), "Psum", to="R")["steps"][0]["op"] == "all_reduce"
    report = heddle.info()
    assert (report["devices"][0]["name"], report["version"]) == ("cpu", heddle.__version__)


def test_the_example_locates_a_fault_and_repairs_it():
    run = subprocess.run(
        [sys.executable, ROOT / "examples/example_run.py"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "floor_division" in run.stdout and "\n+" in run.stdout


def test_reduce_and_auto_debug(tmp_path):
    source = tmp_path / "bug.py"
    source.write_text("import sys\nunused = 1\nint(sys.argv[1])\n")
    report = heddle.reduce(
        source, output=tmp_path / "a.py", err_msg="invalid literal", arguments=["x"]
    )
    assert report and report["bytes_after"] < report["bytes_before"]
    words = [
        "bug.py",
        "--error-msg",
        "out of range",
        "-o",
        "b.py",
        "-j",
        "2",
        "--backend",
        "subproc",
    ]
    subprocess.run([sys.executable, "-m", "heddle.auto_debug", *words], cwd=tmp_path, check=True)
    assert "unused" not in (tmp_path / "b.py").read_text()
