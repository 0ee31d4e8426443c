"""Kernels that fool a test of one shape, and faults that most often strike too late to be seen."""

import threading

import pytest
import torch
from heddle._check import side_work

import heddle

needs_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def plain(x):
    return x.softmax(-1)


def check(kernel, device="cpu", **options):
    return heddle.check(
        kernel, reference=plain, arg="x[t,h]", device=device, no_grad=True, **options
    )


def causes(report):
    return [finding["cause"] for finding in report["findings"]]


def test_zeros_fail_where_every_right_value_is_tiny():
    report = check(lambda x: x * 0, dtype="bf16", shape="t=2,h=16384")
    assert causes(report) == ["unknown"]


@pytest.mark.parametrize("key", [lambda x: x.shape, lambda x: (x.data_ptr(), x.shape)])
def test_a_cached_result_fails_even_at_one_shape(key):
    cache = {}
    report = check(lambda x: cache.setdefault(key(x), plain(x)), shape="t=8,h=64")
    assert causes(report) == ["state_between_calls"]


def test_a_changed_input_fails():
    assert causes(check(lambda x: x.copy_(plain(x)))) == ["out_of_bounds_write"]


def test_being_right_for_the_first_calls_is_not_enough():
    calls = []

    def tires(x):
        calls.append(None)
        return plain(x) if len(calls) <= 10 else x.sigmoid()

    assert causes(check(tires)) == ["state_between_calls"]


@pytest.mark.parametrize("waits", [True, False])
def test_work_on_a_thread_must_have_ended(waits, monkeypatch):
    # Long enough that no busy machine holds the thread back as much as heddle does.
    monkeypatch.setattr(side_work, "DELAY_SECONDS", 2)
    monkeypatch.setattr(side_work, "LONGEST_WAIT", 60)

    def kernel(x):
        out = torch.zeros(x.shape)
        thread = threading.Thread(target=lambda: out.copy_(plain(x)))
        thread.start()
        thread.join(None if waits else 1)
        return out

    assert causes(check(kernel, shape="t=3,h=5")) == ([] if waits else ["unfinished_work"])


@needs_a_gpu
@pytest.mark.parametrize(
    ("starts_late", "is_awaited"), [(True, True), (True, False), (False, True)]
)
def test_a_side_stream_must_wait_and_be_waited_for(device, starts_late, is_awaited):
    side = torch.cuda.Stream()

    def kernel(x):
        if starts_late:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            out = plain(x)
        if is_awaited:
            torch.cuda.current_stream().wait_stream(side)
        return out

    found = causes(check(kernel, device))
    assert found == ([] if starts_late and is_awaited else ["unfinished_work"])


def test_slots_that_the_reference_does_not_read_hold_nan():
    def live(x, lengths):
        return torch.arange(x.shape[1]) < lengths[:, None]

    def selects(x, lengths):
        return torch.where(live(x, lengths), x, 0).sum(-1)

    def multiplies(x, lengths):
        return (x * live(x, lengths)).sum(-1)

    options = {"arg": ["x[t,h]", "lengths[t]:i64=0..h"], "device": "cpu", "no_grad": True}
    report = heddle.check(selects, reference=selects, **options)
    assert report and "unread" in report["tried"][1]
    assert causes(heddle.check(multiplies, reference=selects, **options))[0] == "unused_slot_read"
    report = heddle.check(multiplies, reference=multiplies, **options)
    assert report and "unread" not in report["tried"][1]


def test_a_reference_that_overflows_in_the_kernels_type_gives_no_pass():
    with pytest.raises(heddle.UsageError, match="overflows in the kernel's type"):
        heddle.check(
            lambda x: x, reference=lambda x: x + 1e6, arg="x[t,h]", dtype="f16", device="cpu"
        )


def test_a_cause_is_not_named_if_one_element_is_far_from_what_it_predicts():
    def doubles(x):
        return plain(x) * 2

    def doubles_and_spoils(x):
        out = doubles(x)
        out[3, 5] = 7
        return out

    assert causes(check(doubles, shape="t=8,h=64")) == ["wrong_scale"]
    (finding,) = check(doubles_and_spoils, shape="t=8,h=64")["findings"]
    assert finding["cause"] == "unknown"


def test_holes_show_in_a_result_that_an_extension_allocates(work):
    body = """
        import torch, torch.utils.cpp_extension
        def softmax(x):
            kept = [x.clone() for _ in range(8)]  # These take the memory that was just freed.
            out = torch.ops.aten.empty_like(kept[0])  # As C++ does.
            out[:-1] = x[:-1].softmax(-1)
            return out
    """
    file = work.write(body, "kernel.py", "")
    run = work.heddle("check", file, "--op", "softmax", "--device", "cpu")
    assert run.status == 1 and "cause: output_unwritten" in run.out, run.out + run.err
    assert "missing_barrier" not in run.out
