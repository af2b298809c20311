"""Triton kernels on a CPU: their real runs, their shadows, and the verdicts on edits to them.

The examples of docs/guides/triton.md cover the hook, `agree` and `explain`.
"""

from functools import partial

import numpy as np
import pytest
import torch

import baselinekit
from baselinekit.model.failures import Failed
from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from baselinekit.store.objects import decode
from tests.shadowing import JOB, Bench

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
rsqrt = libdevice.rsqrt
pytestmark = pytest.mark.slow
HALF = tl.constexpr(0.5)


def by_rows(kernel, x, *args, **options):
    y = torch.empty_like(x)
    kernel[(len(x),)](y, x, x.shape[1], *args, **options)
    return y


@triton.jit
def row_of(x, n):
    return tl.load(x + tl.program_id(0) * n + tl.arange(0, 32)).to(tl.float32)


@triton.jit
def put_row(y, n, values):
    tl.store(y + tl.program_id(0) * n + tl.arange(0, 32), values)


@triton.jit
def norm(y, x, n, eps):
    row = row_of(x, n)
    put_row(y, n, libdevice.tanh(row * rsqrt((row * row).sum(0) / n + eps.to(tl.float32))) * 0.3)


@triton.jit
def as_compiled(y, x, n):
    row, at = row_of(x, n), tl.arange(0, 32)
    total = tl.zeros((32,), tl.float32)
    for step in range(3):
        total += (HALF * row).to(tl.float32) * step.to(tl.float32)
    put_row(y, n, tl.where((at > 2 and not at > 20) or 25 < at < 30, total, max(row, -0.1)))


@triton.jit
def fade(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def ordered(y, x, n):
    row = row_of(x, n)
    faded = tl.associative_scan((tl.full((32,), 0.9, tl.float32), tl.flip(tl.sort(row), 0)), 0, fade)[1]
    put_row(y, n, faded + tl.argmax(row, 0) + tl.floor(row))


def ordered_in_torch(x):
    ages = torch.arange(32.0, dtype=x.dtype) - torch.arange(32)[:, None]
    return x.sort(descending=True).values @ (0.9**ages).triu() + x.argmax(1, True) + x.floor()


@triton.autotune([triton.Config({"STEP": 16}), triton.Config({"STEP": 32})], key=["n"], cache_results=True)
@triton.jit
def gram(y, x, n, STEP: tl.constexpr):
    rows, total = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    for start in tl.range(0, n, STEP):
        block = tl.load(x + rows[:, None] * n + start + tl.arange(0, STEP)[None, :])
        total = tl.dot(block, tl.trans(block), total)
    tl.store(y + rows[:, None] * 16 + rows[None, :], total)


def run_gram(x):
    y = x.new_empty(16, 16)
    gram[lambda meta: (meta["STEP"] // 16,)](y, x, 32)
    return y


@triton.jit
def pool(y, x, n):
    row, at = row_of(x, n), tl.arange(0, 32) % 4
    tl.atomic_add(y + at, row * 0.1)
    tl.atomic_max(y + 4 + at, row - 9)


def run_pool(x):
    y = torch.tensor([0.0] * 4 + [-99.0] * 4)
    pool[(16,)](y, x, 32)
    return y


@triton.jit
def by_descriptor(y, x, n):
    source = tl.make_tensor_descriptor(x, [16, n], [n, 1], [1, 64])
    target = tl.make_tensor_descriptor(y, [16, n], [n, 1], [1, 64])
    target.store([tl.program_id(0), 0], source.load([tl.program_id(0), 0]) * 0.3)


@triton.jit
def by_block_pointer(y, x, n):
    source = tl.make_block_ptr(x, (16, n), (n, 1), (0, 0), (1, 64), (1, 0))
    target = tl.make_block_ptr(y, (16, n), (n, 1), (tl.program_id(0), 0), (1, 64), (1, 0))
    row = tl.load(tl.advance(source, (tl.program_id(0), 0)), boundary_check=(1,))
    tl.store(target, row * 0.3, boundary_check=(1,))


class Norm(torch.autograd.Function):
    """Its backward pass is no derivative, which is all the same here."""

    forward = staticmethod(lambda _, x: by_rows(norm, x, 1e-3))
    backward = staticmethod(lambda _, gradient: by_rows(norm, gradient, 1e-3))


def through_autograd(x):
    y = Norm.apply(x.requires_grad_())
    return torch.autograd.grad(y, x, y)[0]


@torch.library.triton_op("baselinekit_tests::norm", mutates_args=())
def norm_as_an_operation(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(norm)[(len(x),)](y, x, 32, 1e-3)
    return y


def norm_in_torch(x):
    return torch.nn.functional.rms_norm(x, [32], eps=1e-3).tanh() * 0.3


AT = torch.arange(32)
KINDS = {
    "libdevice": (lambda x: by_rows(norm, x, 1e-3), norm_in_torch),
    "statements": (
        partial(by_rows, as_compiled),
        lambda x: torch.where(((AT > 2) & (AT <= 20)) | ((AT > 25) & (AT < 30)), 1.5 * x, x.clamp(min=-0.1)),
    ),
    "order": (partial(by_rows, ordered), ordered_in_torch),
    "autotuned dot": (run_gram, lambda x: x @ x.T),
    "atomics": (run_pool, lambda x: torch.cat([x.view(-1, 4).sum(0) * 0.1, x.view(-1, 4).amax(0) - 9])),
    "descriptors": (partial(by_rows, by_descriptor), lambda x: x * 0.3),
    "block pointers": (partial(by_rows, by_block_pointer), lambda x: x * 0.3),
    "custom operation": (norm_as_an_operation, norm_in_torch),
    "autograd": (through_autograd, lambda x: norm_in_torch(norm_in_torch(x))),
}


def distance(bench, sha256):
    tensors = decode(bench.read_object(sha256)).tensors
    kernel, reference = (tensors[name].raw.view(np.float64) for name in ("kernel", "reference"))
    return np.abs(kernel - reference).max() / np.abs(reference).max()


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-6), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kernel_follows_torch_in_its_dtype_and_in_float64(kind, dtype, bound):
    if kind == "block pointers" and "have been removed" in tl.make_block_ptr.__doc__:
        pytest.skip("this Triton has no block pointers")
    kernel, reference = KINDS[kind]

    def run(case):
        x = case.randn(16, 32) * 0.7
        return {"reference": reference(x.double()), "kernel": kernel(x).double()}

    with Bench(dtype) as bench:
        ref = bench.record(run)
        assert ref.shadow, ref.provenance
        assert 0 < distance(bench, ref.sha256) < bound
        assert distance(bench, ref.shadow.sha256) < 1e-14


@triton.jit
def softmax(y, x, n, scale=1.0, BLOCK: tl.constexpr = 64, EDIT: tl.constexpr = ""):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=-float("inf")).to(tl.float32) * scale
    row -= tl.max(row, 0)
    top = tl.exp2(row * 1.4426950408889634) if EDIT == "exp2" else tl.exp(row)
    if EDIT == "round trip":
        top = top.to(tl.bfloat16).to(tl.float32)
    total = tl.sum(top.to(x.dtype.element_ty) if EDIT == "narrow sum" else top, 0)
    result = top / total
    if EDIT == "explicit cast":
        result = tl.where(at < n, (top * (1 / total)).to(y.dtype.element_ty), 0.0)
    tl.store(y + tl.program_id(0) * n + at, result, mask=at < n)


@pytest.mark.parametrize(
    ("dtype", "edit", "cause"),
    [
        ("float32", {"scale": 1 + 1e-5}, Cause.LOGIC),
        ("bfloat16", {"scale": 1 + 1e-5}, Cause.LOGIC),
        ("float32", {"EDIT": "round trip"}, Cause.PRECISION),
        ("bfloat16", {"EDIT": "round trip"}, Cause.PRECISION),
        ("bfloat16", {"EDIT": "narrow sum"}, Cause.PRECISION),
        ("float32", {"EDIT": "exp2", "BLOCK": 256}, None),
        ("bfloat16", {"EDIT": "exp2", "BLOCK": 256}, None),
        ("bfloat16", {"EDIT": "explicit cast"}, None),
    ],
)
def test_verdicts_on_an_edit(dtype, edit, cause):
    with Bench(dtype) as bench:
        ref = bench.record(lambda case: by_rows(softmax, case.randn(16, 50)))
        result = bench.judge(lambda case: by_rows(softmax, case.randn(16, 50), **edit), ref)
    assert result.verdict is (Verdict.CHANGED if cause else Verdict.UNCHANGED)
    assert not cause or result.comparison.cause is cause


def test_the_replay_of_a_gpus_dot_has_the_error_of_tf32(monkeypatch):
    monkeypatch.setattr("baselinekit.worker.kernels.interpreting.is_compiled_with_tf32", lambda _: True)
    with Bench() as bench:
        ref = bench.record(lambda case: {"y": run_gram(case.randn(16, 32))})
    assert 1e-3 < ref.shadow.precision.errors["y"] < 0.1


@triton.jit
def is_above(y, x, n, THIRDS: tl.constexpr):
    row = row_of(x, n)
    put_row(y, n, (row / 3 * 3 if THIRDS else row) > row * (1 - 1e-9))


def test_a_choice_within_a_kernel_is_float64s_and_its_flips_are_counted():
    with Bench() as bench:
        shadows = [
            bench.record(lambda case, thirds=thirds: by_rows(is_above, case.randn(16, 32), thirds)).shadow
            for thirds in (False, True)
        ]
    assert shadows[0].sha256 == shadows[1].sha256
    assert 200 < shadows[0].precision.choices["tl.compare"].flipped < 312  # Those of the positive half.


@triton.jit
def odd(y, x, n, WAY: tl.constexpr):
    row = row_of(x, n)
    if WAY == "bits":
        row = (row.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.float32, bitcast=True)
    elif WAY == "pointer":
        row = tl.load(x.to(tl.pointer_type(tl.int32))) + row
    elif WAY == "assembly":
        row = tl.inline_asm_elementwise("abs.f32 $0, $1;", "=r,r", [row], tl.float32, True, 1)
    elif WAY == "reads too far":
        row = row_of(x + 1, n)
    elif WAY == "writes too far":
        y += 1
    put_row(y, n, row)


@triton.jit
def idle(x):
    pass


def many_programs(case):
    x = case.randn(2) * 2
    idle[(100, 100)](x)
    return x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda case: by_rows(odd, case.randn(2, 32), "bits"), "`odd` views the bits of floats"),
        (lambda case: by_rows(odd, case.randn(2, 32), "pointer"), "`odd` views the bits of floats"),
        (many_programs, "`idle` runs more than 8,192 programs in one launch"),
    ],
)
def test_what_cannot_be_widened_is_named(function, words):
    with Bench() as bench:
        measured = bench.shadowed(function)
    assert (measured.shadow, str(measured.no_shadow)) == (None, f"its Triton kernel {words}")


@pytest.mark.parametrize(
    ("way", "words"),
    [
        ("assembly", "`odd` has inline assembly, so it cannot be interpreted"),
        ("reads too far", "NaN"),
        ("writes too far", "writes outside the tensors that it is given"),
    ],
)
def test_what_cannot_run_on_a_cpu_is_an_error(way, words):
    with Bench() as bench:
        bench._function = lambda case: by_rows(odd, case.randn(2, 32), way)
        answer = bench.answer(JOB)
    assert isinstance(answer, Failed)
    assert words in answer.error


@torch.library.custom_op("baselinekit_tests::by_bits", mutates_args=())
def by_bits(x: torch.Tensor) -> torch.Tensor:
    return by_rows(odd, x, "bits")


def test_a_reference_stands_in_for_a_kernel_that_cannot_be_widened():
    def run(case):
        baselinekit.reference("baselinekit_tests::by_bits", torch.abs)
        return by_bits(case.randn(2, 32) * 0.7)

    with Bench() as bench:
        assert (
            bench.record(run).shadow.sha256
            == bench.record(lambda c: (c.randn(2, 32) * 0.7).abs()).shadow.sha256
        )


@triton.jit
def copy(y, x):
    tl.store(y + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_casts_round_as_torchs_do(dtype):
    def run(case):
        x = torch.cat([case.randn(512), 1 + torch.arange(512) / 512])  # The second half has ties.
        y = torch.empty_like(x, dtype=dtype)
        copy[(1,)](y, x)
        return {"wrong": (y.float() != x.to(dtype).float()).sum(), "y": y.float()}

    with Bench() as bench:
        ref = bench.record(run)
        for sha256 in (ref.sha256, ref.shadow.sha256):
            assert not decode(bench.read_object(sha256)).tensors["wrong"].raw.any()


def test_a_kernel_has_the_same_bits_and_shadow_under_triton_interpret(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    interpreted = triton.jit(norm.fn)
    assert not isinstance(interpreted, triton.JITFunction)
    with Bench("bfloat16") as bench:
        one, other = (
            bench.record(lambda case, kernel=kernel: by_rows(kernel, case.randn(4, 32), 1e-3))
            for kernel in (norm, interpreted)
        )
    assert (one.sha256, one.shadow.sha256) == (other.sha256, other.shadow.sha256)
