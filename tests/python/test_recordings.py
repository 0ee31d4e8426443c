import json
import shutil

import safetensors
from conftest import JOBS, MODEL, assert_agree, first_finding, record


def test_correct_runs_agree_whichever_side_is_sharded(work, one):
    four = record(work, "four", 4, MODEL, "--steps", 2)
    two = record(work, "two", 2, MODEL, "--steps", 2, "--dtensor")
    for actual, expected in ((four, one), (two, one), (one, four), (four, two), (four, four)):
        report = assert_agree(work, actual, expected)
        assert "with gradients" in report["tried"][0]
        # DTensor's fused weights are reordered, so their updates are compared by their norms.
        limits = [line for line in report["not_tried"] if "in another order" not in line]
        assert len(limits) == 1, limits


def test_llama_raises_no_alarm(work, llama):
    for ranks in (1, 3):
        record(work, f"n{ranks}", ranks, JOBS / "llama.py", llama, "bfloat16", "logits.pt")
    assert len(assert_agree(work, "n3", "n1")["modules"]) > 100


SMALL = """
    from torch import nn
    class Fused(nn.Module):  # Four query heads to each key head.
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(6, 96, bias=False)
            parts = self.qkv.weight.data.split([64, 16, 16])
            self.qkv.weight.data = torch.cat([part.chunk(split)[rank % split] for part in parts])
        def forward(self, x):
            return self.qkv(x)[..., : 64 // split].tanh()
    split = min(ranks, 2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 6), Fused()).cuda()
    x = torch.randn(8, 5, 6).cuda().chunk(ranks // split)[rank // split] + float(sys.argv[1])
    model(x)
"""


def test_a_grid_of_ranks_with_unequal_fused_parts(work):
    script = work.write(SMALL)
    record(work, "one", 1, script, 0)
    report = assert_agree(work, record(work, "two", 2, script, 0), "one")
    assert len(report["not_tried"]) == 1, report["not_tried"]
    assert_agree(work, record(work, "four", 4, script, 0), "one")
    assert (
        first_finding(work, record(work, "other", 2, script, 1), "one")["cause"] == "inputs_differ"
    )


def test_data_parallelism_with_and_without_its_reduction(work):
    script = work.write("""
        torch.manual_seed(0)
        from torch import nn
        model = nn.Sequential(nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 40)).cuda()
        x = torch.randn(8, 6).cuda().chunk(ranks)[rank]
        if sys.argv[1] == "ddp":
            group = dist.new_group(backend="gloo")
            model = nn.parallel.DistributedDataParallel(model, process_group=group)
        model(x).square().mean().backward()
    """)
    record(work, "one", 1, script, "plain")
    assert_agree(work, record(work, "two", 2, script, "ddp"), "one")
    finding = first_finding(work, record(work, "two", 2, script, "plain"), "one")
    assert (finding["module"], finding["cause"]) == ("2", "missing_reduction")


def test_limits_and_a_crash_leave_readable_recordings(work):
    script = work.write("""
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(6, 9999), torch.nn.Linear(9999, 6)).cuda()
        for step in range(9):
            if step == int(sys.argv[1]):
                model[1].forward = lambda x: os.kill(os.getpid(), 9)
            model(x + step)
    """)
    record(work, "whole", 1, "--record-steps", 9, script, 9)
    assert work.heddle("launch", "--record", "crashed", script, 2).status == 1
    assert "agree up to there" in work.heddle("diff", "crashed", "whole").err
    record(work, "small", 1, "--record-size", "680K", script, 9)
    record(work, "few", 1, "--record-only", "1", script, 9)
    for name, calls, reason in (
        ("small", 4, "size"),
        ("few", 4, "--record-steps is 4"),
    ):
        report = assert_agree(work, name, "whole")
        assert len(report["modules"]) == calls
        assert reason in " ".join(report["not_tried"])
        with safetensors.safe_open(work.folder / name / "rank0-0.safetensors", "pt") as file:
            lines = (work.folder / name / "rank0.jsonl").read_text().splitlines()
            entry = next(line for line in map(json.loads, lines) if line["event"] == "enter")
            assert file.get_tensor(entry["tensors"]["0"]["name"]).shape[0] == 4


def test_the_size_is_blamed_though_the_writer_lags_behind_the_last_step(work):
    script = work.write("""
        import threading
        from heddle._record.host import Host
        from heddle._record.writer import Writer
        # A thread writes the tensors, as on a GPU, and starts only after the last step.
        done, serve = threading.Event(), Writer._serve
        Host.is_on_gpu = lambda *_: True
        Writer._serve = lambda self: done.wait() and serve(self)
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(6, 9999), torch.nn.Linear(9999, 6))
        for step in range(9):
            model(x.cpu() + step)
        done.set()
    """)
    small = record(work, "small", 1, "--record-size", "680K", script)
    told = " ".join(assert_agree(work, small, record(work, "whole", 1, script))["not_tried"])
    assert "the later modules of the actual run: it has reached its size" in told


def test_damaged_recordings_are_refused(work, one):
    def refusal(file, change):
        shutil.copytree(one, work.folder / "copy", dirs_exist_ok=True)
        path = work.folder / "copy" / file
        path.write_bytes(change(path.read_bytes()))
        run = work.heddle("diff", "copy", one)
        return run.status, run.err

    newer = json.dumps({"schema": 3, "ranks": 1}).encode()
    for file, change, reason in (
        ("recording.json", lambda _: newer, "has format 3"),
        ("rank0.jsonl", lambda text: b"[" * 9999 + text, "line 1"),
        ("rank0.jsonl", lambda text: text.replace(b"[2,32]", b"[-2,32]"), "negative size"),
        ("rank0-0.safetensors", lambda data: data[:200_000], "cut short"),
    ):
        status, message = refusal(file, change)
        assert status == 2 and reason in message, message
    assert (
        refusal("rank0.jsonl", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))[0] == 0
    )
    assert "agree up to there" in refusal("rank0.jsonl", lambda text: text[:-200])[1]
    assert "is not" in work.heddle("diff", one, work.folder / "tmp").err
    (work.folder / "copy/recording.json").unlink()
    assert "neither empty nor" in work.heddle("launch", "--record", "copy", MODEL).err
