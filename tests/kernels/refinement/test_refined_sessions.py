import functools

import decimal_reference
import numpy as np
import pytest

import fractaldist as fd
from fractaldist import Status, kernels
from fractaldist.kernels import training
from fractaldist.kernels.refinement import descent
from fractaldist.kernels.refinement.certificate import compute_eigenvalue_margin, is_precise_minimum
from fractaldist.kernels.refinement.expansion import allocate_precise_loss, expand_loss
from fractaldist.kernels.refinement.session import EndPoint, Problem, refine_session
from fractaldist.schema import EXACT_FIT_ERROR
from fractaldist.sweep import compute
from fractaldist.weight_layout import WeightLayout

# In so wide a box, even a small network has pairs that float64 cannot resolve.
WIDE_BOX = {"n": 4, "N": 60, "bound": 1e4, "trainer": "newton"}
RECORD_AT = (3, 1e300)


def train_cell(count, refine=True, **arguments):
    """The cell, its training set, and the results of one session on each of `count` curves."""
    (cell,) = fd.Sweep(**arguments).cells()
    samples = compute.draw_samples(cell, range(count))
    with pytest.MonkeyPatch.context() as patch:
        train = functools.partial(kernels.train_sessions, refine=refine)
        patch.setattr(kernels, "train_sessions", train)
        results = compute.train_block(
            cell, range(count), range(1), None, samples, record_at=RECORD_AT, record_weights=True
        )
    return cell, *samples.get_training_set(), {name: array[:, 0] for name, array in results.items()}


def is_certified(cell, x, y, results, row):
    return decimal_reference.is_certified(
        results["weights"][row],
        x[row % len(x)],
        y[row],
        cell.bound,
        cell.activation,
        cell.weight_decay,
        cell.layout.trainable_mask,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"holdout": 0.2, "weight_decay": 1e-22},
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in [
                {"input_dim": 2, "N": 64},
                {"trainer": fd.Search(hops=20)},
                *({"activation": name} for name in ["logistic", "erf", "softplus", "gaussian"]),
            ]
        ),
    ],
    ids=str,
)
def test_refinement_certifies_cancelling_units(options):
    cell, x, y, results = train_cell(16, **WIDE_BOX | options)
    unrefined = train_cell(16, refine=False, **WIDE_BOX | options)[-1]
    was_minimum = unrefined["status"] == Status.MINIMUM
    refined_rows = np.flatnonzero((results["status"] == Status.MINIMUM) & ~was_minimum)
    assert len(refined_rows) >= 2
    assert all(is_certified(cell, x, y, results, row) for row in refined_rows[:4])
    for name, values in results.items():
        np.testing.assert_array_equal(values[was_minimum], unrefined[name][was_minimum])
    assert (results["error"] <= unrefined["error"] * (1 + 1e-9)).all()
    assert (results["gradient_norm"][refined_rows] < 1e-6).all()
    # `verify` recomputes E from the weights, and a record after the end is the final state.
    errors = kernels.compute_errors(results["recorded_weights"], x, y, cell.activation)
    np.testing.assert_array_equal(results["error_history"], errors)
    np.testing.assert_array_equal(results["error"], errors[:, 1])
    np.testing.assert_array_equal(results["recorded_weights"][:, 1], results["weights"])
    np.testing.assert_array_equal(errors[:, 0], unrefined["error_history"][:, 0])


def test_the_reference_rejects_pairs_that_stopped_short_of_the_bound():
    cell, x, y, unrefined = train_cell(16, refine=False, **WIDE_BOX)
    max_weights = np.abs(unrefined["weights"]).max(axis=1)
    rows = np.flatnonzero((unrefined["status"] == Status.STALLED) & (max_weights < cell.bound))
    assert len(rows) >= 2
    assert not any(is_certified(cell, x, y, unrefined, row) for row in rows)


def test_an_unfinished_refinement_continues_in_float64(monkeypatch):
    monkeypatch.setattr(descent, "_MAX_STEPS", 1)
    cell, x, y, results = train_cell(16, **WIDE_BOX | {"bound": 1e5})
    unrefined = train_cell(16, refine=False, **WIDE_BOX | {"bound": 1e5})[-1]
    moved = (results["weights"] != unrefined["weights"]).any(axis=1)
    assert (moved & (results["status"] != Status.MINIMUM)).any()
    assert (results["error"][moved] < unrefined["error"][moved]).all()
    errors = kernels.compute_errors(results["weights"][:, None], x, y, cell.activation)
    np.testing.assert_array_equal(results["error"], errors[:, 0])


def test_a_polish_that_runs_out_of_steps_does_not_raise_the_error(monkeypatch):
    """With 5 steps per unit, one polish ends just after the perturbation of its shift test."""
    monkeypatch.setattr(descent, "_MAX_STEPS", 1)
    monkeypatch.setattr(training, "_POLISH_STEPS_PER_UNIT", 5)
    results, unrefined = (
        train_cell(16, refine, **WIDE_BOX | {"bound": 1e5})[-1] for refine in (True, False)
    )
    assert (results["error"] <= unrefined["error"] * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    "options", [{"bound": 1.5}, {"bound": np.inf}, {"activation": "sine"}, {"trainer": "flow"}]
)
def test_refinement_needs_cancellation_a_box_and_a_supported_activation_and_trainer(
    options, monkeypatch
):
    monkeypatch.setattr("fractaldist.kernels.training.refine_session", None)  # a call would raise
    status = train_cell(16, **WIDE_BOX | {"N": 14} | options)[-1]["status"]
    assert np.isin(status, [Status.DEGENERATE, Status.STALLED]).any()


def test_a_target_of_zeros_is_fitted_without_refinement():
    results = kernels.train_sessions(
        fd.Newton().make_kernel_options(),
        np.random.default_rng(0).uniform(-1, 1, (1, 8, 10)),
        np.arange(8, dtype=np.uint64)[None],
        np.linspace(-1, 1, 40)[None],
        np.zeros((1, 40)),
        activation="tanh",
        bound=10.0,
        budget=6000,
    )
    assert (results["status"] == Status.DEGENERATE).all()
    assert 0 < results["error"].max() < EXACT_FIT_ERROR


def test_no_refinement_starts_after_a_stop_signal(monkeypatch):
    (cell,), stop, calls = fd.Sweep(**WIDE_BOX).cells(), kernels.StopSignal(), []

    def stop_and_refine(*arguments):
        calls.append(arguments)
        stop.set()
        return refine_session(*arguments)

    monkeypatch.setattr(training, "refine_session", stop_and_refine)
    with pytest.raises(kernels.Stopped):
        compute.train_block(cell, range(16), range(1), stop)
    assert len(calls) == 1


def refine_weights(weights, x, y, bound):
    """The status after refinement, for weights in the public order."""
    problem = Problem(WeightLayout.from_weights(weights), "tanh", bound, 0.0)
    end = refine_session(
        problem,
        problem.layout.to_kernel_order(weights),
        x,
        y,
        lambda start: EndPoint(start, Status.DEGENERATE, 0.0),
        kernels.StopSignal(),
    )
    return end.status if end else Status.DEGENERATE


@pytest.mark.parametrize("separation", [0.0, 1e-14, 1e-9])
def test_duplicate_units_are_not_certified(separation):
    """In a narrow box, many minima have two equal units, between which a can be transferred."""
    cell, x, y, results = train_cell(12, n=3, N=40, bound=1.0, trainer="newton")
    rows = np.flatnonzero(results["status"] == Status.DEGENERATE)
    assert len(rows) >= 2
    for row in rows:
        weights = results["weights"][row]
        offsets = separation * np.arange(len(weights)) * (np.abs(weights) < cell.bound)
        assert refine_weights(weights + offsets, x[0], y[row], cell.bound) == Status.DEGENERATE


@pytest.mark.filterwarnings("error")
def test_an_idle_unit_is_rejected_without_a_warning():
    x, weights, trainable = np.linspace(-1, 1, 9), np.array([2, 0.5, 0, 0.1]), np.full(4, True)
    objective = allocate_precise_loss(WeightLayout(1), x, x * x, "tanh", 0)
    expansion = expand_loss(objective, np.array([weights, 0 * weights]))
    margin = compute_eigenvalue_margin(expansion, trainable)
    assert not is_precise_minimum(objective, expansion, weights, trainable, 10.0, margin)


def test_a_curved_manifold_of_minima_is_not_certified():
    """Seven weights fit the means at six positions, so the minima form a curve with E > 0."""
    layout, x, rng = WeightLayout(2), np.repeat(np.linspace(-1, 1, 6), 2), np.random.default_rng(0)
    definite_count = 0
    for _ in range(12):
        weights = np.array([3, 3, -1.5, 1.5, 1, -1, 0]) + rng.uniform(-0.3, 0.3, 7)
        y = kernels.compute_outputs(weights[None], x, "tanh")[0] + np.tile([-0.125, 0.125], 6)
        assert refine_weights(weights, x, y, 10.0) == Status.DEGENERATE
        objective, point = (
            allocate_precise_loss(layout, x, y, "tanh", 0),
            layout.to_kernel_order(weights),
        )
        expansion = expand_loss(objective, np.array([point, 0 * point]))
        definite_count += is_precise_minimum(objective, expansion, point, np.full(7, True), 10.0, 0)
    assert definite_count  # so a test of the float64 weights alone would be wrong


@pytest.mark.slow
@pytest.mark.parametrize(("trainer", "count"), [("newton", 5), (fd.Search(hops=640), 2)], ids=str)
def test_networks_of_64_units_are_certified(trainer, count):
    cell, x, y, results = train_cell(count, n=64, N=1600, bound=320, trainer=trainer)
    rows = np.flatnonzero(results["status"] == Status.MINIMUM)
    assert len(rows) >= 0.8 * count
    assert is_certified(cell, x, y, results, rows[0])
