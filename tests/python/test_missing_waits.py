"""Uses of an asynchronous call's buffers. tests/nccl/waits.py has the plainest ones."""

import pytest

MISUSES = {
    "an optimizer's list": "torch._foreach_add_([w.detach()], [x])",
    "out": "torch.ones(4, 6, out=x)",
    "a column": "x[:, 2].sum()",
    "backward": "(w * 2).sum().backward()",
    "print": "print(x)",
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_both_lines_are_named(work, device, misuse):
    body = f"""
        w = torch.ones(4, 6, device="cuda", requires_grad=True)
        w.grad = x
        call = dist.all_reduce(x, async_op=True)  # call
        {MISUSES[misuse]}  # use
        call.wait()
    """
    run = work.launch(body, "--device", device, ranks=2)
    assert (run.status, run.fault and run.fault["kind"]) == (1, "missing_wait"), run.err
    assert run.fault["sites"] == [work.site("call"), work.site("use")]


def test_what_does_not_touch_the_buffer_is_no_fault(work, device):
    body = """
        import weakref
        call = dist.all_reduce(x[1], async_op=True)
        x[::2] += 1
        x[torch.tensor([3], device="cuda")].sum()
        row = x[1].view(2, 3).t().detach()
        torch.zeros_like(row), row.new_ones(2), row.shape, row.data_ptr()
        len(row), x[1].contiguous()
        call.wait()
        assert x[:, 0].tolist() == [2, 2, 2, 1]

        dist.all_reduce(forgotten := x.clone(), async_op=True)
        storage = weakref.ref(forgotten.untyped_storage())
        del forgotten
        deadline = time.monotonic() + 60
        while storage() is not None:
            assert time.monotonic() < deadline, "the tensor is kept alive"
            time.sleep(0.01)
    """
    work.launch(body, "--device", device, ranks=2).assert_clean()


def test_on_gloo_a_wait_orders_only_its_own_call(work):
    body = """
        host, a, b = dist.new_group(backend="gloo"), torch.ones(2), torch.ones(2)
        dist.all_reduce(a, group=host, async_op=True)  # call
        dist.all_reduce(b, group=host, async_op=True).wait()
        a + b  # use
    """
    run = work.launch(body, ranks=2)
    assert run.fault["sites"] == [work.site("call"), work.site("use")]


def test_ignore_waives_one_finding(work):
    script = work.write("""
        dist.all_reduce(x, async_op=True)  # first
        x + 1
        dist.all_reduce(y := torch.ones(2, device="cuda"), async_op=True)  # second
        y + 1
    """)

    def launch(*waivers):
        return work.heddle("launch", "-n", 2, *(f"--ignore={one}" for one in waivers), script)

    run = launch(f"missing_wait:./{work.site('first')}", f"drift:{work.site('second')}")
    assert run.fault["sites"][0] == work.site("second")
    launch("missing_wait").assert_clean()
