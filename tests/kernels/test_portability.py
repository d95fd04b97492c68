"""Clusters mix hardware, and a block that runs twice must write the same bytes."""

import functools
import os
import platform
import subprocess
import sys

import pytest

from fractaldist.model.trainers import TRAINERS

TRAINING_PROGRAM = """
import hashlib, sys
import fractaldist as fd
from fractaldist.sweep import compute

targets = [fd.Brownian(), fd.FractionalBrownian(0.3), fd.Teacher(2), fd.Sine(3)]
fixed_steps = {"rate": 0.01, "steps": 999}
options = {"backprop": fixed_steps, "adam": fixed_steps, "search": {"hops": 30}}
trainers = [{"kind": kind} | options.get(kind, {"max_steps": 20_000}) for kind in sys.argv[1:]]
for activation, holdout, weight_decay in ("tanh", 0, 0), ("logistic", 0.2, 1e-6):
    sweep = fd.Sweep(n=[2, 5], N=125, target=targets, trainer=trainers, activation=activation,
                     holdout=holdout, weight_decay=weight_decay, bound=[10, 100])
    for cell in sweep.cells():
        results = compute.train_block(cell, range(2), range(2))
        data = b"".join(values.tobytes() for values in results.values())
        print(cell, hashlib.sha256(data).hexdigest())
# Fields, a grid's sketch, an odd number of hidden weights, and fixed weights.
for N, input_dim, trained in (1024, 2, True), (125, 3, [True, False]):
    sweep = fd.Sweep(n=3, N=N, input_dim=input_dim, target=targets[1], trainer=trainers,
                     train_biases=trained, train_output_weights=trained)
    for cell in sweep.cells():
        results = compute.train_block(cell, range(2), range(1))
        print(cell, hashlib.sha256(b"".join(a.tobytes() for a in results.values())).hexdigest())
"""
# Minibatches, momentum and ReLU, with one input and with several.
FIRST_ORDER_PROGRAM = """
import hashlib
import fractaldist as fd
from fractaldist.sweep import compute

trainers = [fd.Adam(0.01, 999, batch_size=16), fd.Backprop(0.01, 999, batch_size=7, momentum=0.9)]
sweep = fd.Sweep(n=5, N=100, input_dim=[1, 2], trainer=trainers, activation=["tanh", "relu"])
for cell in sweep.cells():
    results = compute.train_block(cell, range(2), range(2))
    print(cell, hashlib.sha256(b"".join(a.tobytes() for a in results.values())).hexdigest())
"""
# The derivatives and saddle searches of every activation.
ACTIVATION_PROGRAM = """
import hashlib, numpy as np
from fractaldist import kernels
from fractaldist.kernels.activations import SMOOTH_ACTIVATIONS

rng = np.random.default_rng(0)
weights, x, y = rng.uniform(-9, 9, 16), *rng.uniform(-1, 1, (2, 300))
for name in SMOOTH_ACTIVATIONS:
    _, *arrays = kernels.compute_derivatives(weights, x, y, name, 1e-3)
    arrays += kernels.find_saddles(weights[None], x, y, activation=name, bound=10.0)
    print(name, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""
# The double-double descent of every activation that has one.
REFINEMENT_PROGRAM = """
import hashlib, numpy as np
from fractaldist import kernels
from fractaldist.kernels.refinement import activations, descent, expansion
from fractaldist.weight_layout import WeightLayout

rng = np.random.default_rng(0)
weights, x, y = rng.uniform(-9, 9, 16), *rng.uniform(-1, 1, (2, 300))
for name in activations.PRECISE_ACTIVATIONS:
    objective = expansion.allocate_precise_loss(WeightLayout(5), x, y, name, 1e-9)
    end = descent.descend_precisely(objective, weights, np.full(16, True), 10, kernels.StopSignal())
    print(name, end.relative_reduction, hashlib.sha256(end.weights.tobytes()).hexdigest())
"""
# Whether the machine code of a dot product has any instruction beyond SSE2.
INSTRUCTION_PROGRAM = """
import re, numba, numpy as np
from fractaldist.kernels.simd.memory import borrow
from fractaldist.kernels.simd.vectors import dot

function = numba.njit(lambda values: np.floor(dot(borrow(values), borrow(values), len(values))))
function.compile(signature := (numba.float64[::1],))
print(bool(re.search(r"roundsd|vfmadd|[yz]mm", function.inspect_asm(signature))))
"""
ASSEMBLY_PROGRAM = """
import numba
from fractaldist.kernels.objective.hessian import fill_linear_hessian
from fractaldist.kernels.objective.samples import allocate_sample_loss, evaluate
from fractaldist.kernels.simd.memory import borrow
from fractaldist.weight_layout import WeightLayout

@numba.njit
def run_inner_loops(objective, matrix):
    fill_linear_hessian(borrow(objective), borrow(matrix))
    return evaluate(borrow(objective), borrow(matrix)[0])

objective = allocate_sample_loss(WeightLayout(1), 8, "tanh")
signature = numba.typeof(objective), numba.typeof(objective.jacobian)
run_inner_loops.compile(signature)
print(run_inner_loops.inspect_asm(signature))
"""
USE_STOCK_PIPELINE = """
from numba.core.compiler import Compiler
from fractaldist.kernels import pipeline

pipeline.EntryPipeline.define_pipelines = None  # so that any remaining use of it fails
pipeline.EntryPipeline = pipeline.KernelPipeline = pipeline.CFunctionPipeline = Compiler
"""
TRAINER_KINDS = [trainer.kind for trainer in TRAINERS]

# Two lanes per register, and fused multiply-adds from libm. NumPy requires at least SSE4.2, so
# this target differs from the native one on every x86-64 machine that runs these tests.
SSE2 = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
AVX512 = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx512f,+fma"}

requires_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


@functools.cache
def run_python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


@requires_x86
@pytest.mark.slow
def test_the_sse2_target_differs_from_the_native_one():
    assert run_python(INSTRUCTION_PROGRAM).strip() == "True"
    assert run_python(INSTRUCTION_PROGRAM, **SSE2).strip() == "False"


@requires_x86
@pytest.mark.parametrize(
    ("target", "kinds"),
    [
        pytest.param(SSE2, ["flow"], id="flow-sse2"),
        pytest.param(SSE2, TRAINER_KINDS, id="all-sse2", marks=pytest.mark.slow),
        pytest.param(AVX2, TRAINER_KINDS, id="all-avx2", marks=pytest.mark.slow),
    ],
)
def test_trainers_give_the_same_bits_on_other_cpus(target, kinds):
    native = run_python(TRAINING_PROGRAM, *kinds)
    assert len(native.splitlines()) == 37 * len(kinds)
    assert run_python(TRAINING_PROGRAM, *kinds, **target) == native


@requires_x86
@pytest.mark.slow
@pytest.mark.parametrize("target", [SSE2, AVX2], ids=["sse2", "avx2"])
def test_activations_give_the_same_bits_on_other_cpus(target):
    assert run_python(ACTIVATION_PROGRAM, **target) == run_python(ACTIVATION_PROGRAM)


@requires_x86
@pytest.mark.slow
@pytest.mark.parametrize("target", [SSE2, AVX2], ids=["sse2", "avx2"])
def test_the_refinement_gives_the_same_bits_on_other_cpus(target):
    assert run_python(REFINEMENT_PROGRAM, **target) == run_python(REFINEMENT_PROGRAM)


@requires_x86
@pytest.mark.slow
@pytest.mark.parametrize("target", [SSE2, AVX2], ids=["sse2", "avx2"])
def test_minibatches_give_the_same_bits_on_other_cpus(target):
    native = run_python(FIRST_ORDER_PROGRAM)
    assert len(native.splitlines()) == 8
    assert run_python(FIRST_ORDER_PROGRAM, **target) == native


@pytest.mark.slow
def test_numbas_stock_pipeline_gives_the_same_bits(tmp_path):
    program = USE_STOCK_PIPELINE + TRAINING_PROGRAM
    stock = run_python(program, "newton", NUMBA_CACHE_DIR=str(tmp_path))
    assert stock == run_python(TRAINING_PROGRAM, "newton")


@pytest.mark.slow
def test_numbas_stock_pipeline_gives_the_same_refinement(tmp_path):
    stock = run_python(USE_STOCK_PIPELINE + REFINEMENT_PROGRAM, NUMBA_CACHE_DIR=str(tmp_path))
    assert stock == run_python(REFINEMENT_PROGRAM)


@pytest.mark.slow
def test_the_register_count_changes_no_bit(tmp_path):
    swap_width = "from fractaldist.kernels import compilation as c; c.HAS_32_REGISTERS ^= True"
    swapped = run_python(swap_width + TRAINING_PROGRAM, "newton", NUMBA_CACHE_DIR=str(tmp_path))
    assert swapped == run_python(TRAINING_PROGRAM, "newton")


@requires_x86
@pytest.mark.slow
@pytest.mark.parametrize(("target", "register"), [(AVX2, "ymm"), (AVX512, "zmm")])
def test_the_inner_loops_use_the_widest_registers(target, register):
    assembly = run_python(ASSEMBLY_PROGRAM, **target)
    packed = [line for line in assembly.splitlines() if "vfmadd" in line and "pd" in line]
    assert packed
    assert all(register in line for line in packed)


def test_describing_a_sweep_imports_no_large_library():
    program = "import sys, fractaldist as fd; fd.Sweep(5, 125); print(*sys.modules)"
    assert not {"numba", "dask", "xarray", "matplotlib"} & set(run_python(program).split())
