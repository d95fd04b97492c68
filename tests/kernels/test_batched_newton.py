import numpy as np
import pytest

import fractaldist as fd
from fractaldist import kernels
from fractaldist.kernels import batched_newton
from fractaldist.sweep import compute


def make_cell(n, N, **settings):
    (cell,) = fd.Sweep(n, N, **{"trainer": "newton"} | settings).cells()
    return cell


@pytest.mark.parametrize(
    "cell",
    [
        make_cell(2, 50),
        make_cell(5, 125),
        make_cell(5, 125, bound=2),
        make_cell(3, 900, holdout=0.3, weight_decay=1e-6),
        make_cell(3, 75, train_output_weights=False),
        make_cell(3, 75, target=fd.Teacher(2)),
    ],
)
def test_a_result_does_not_depend_on_the_other_lanes(cell):
    block = compute.train_block(cell, range(10), range(3))
    for realization, session in np.ndindex(10, 3):
        alone = compute.train_block(
            cell, range(realization, realization + 1), range(session, session + 1)
        )
        for name, values in alone.items():
            assert values[0, 0].tobytes() == block[name][realization, session].tobytes(), name


@pytest.mark.parametrize("n", [1, 3, 4])
def test_batches_reach_the_minima_of_single_sessions(n, monkeypatch):
    """Below five units neither has geodesic acceleration, so only rounding separates them."""
    cell = make_cell(n, 25 * n + 10)
    batched = compute.train_block(cell, range(200), range(1))
    monkeypatch.setattr(batched_newton, "_MAX_POINTS", 0)
    single = compute.train_block(cell, range(200), range(1))
    assert (batched["weights"] != single["weights"]).any()
    assert np.isclose(batched["error"], single["error"], rtol=1e-9, atol=0).mean() >= 0.98
    assert (batched["steps"] == single["steps"]).mean() >= 0.9


def test_queues_and_recording_change_no_result(monkeypatch):
    cell = make_cell(5, 125)
    expected = compute.train_block(cell, range(4), range(5))
    monkeypatch.setattr(batched_newton, "_QUEUE_LENGTH", 7)
    recorded = compute.train_block(cell, range(4), range(5), record_at=[0, 9], record_weights=True)
    for name, values in expected.items():
        np.testing.assert_array_equal(recorded[name], values)
    keys = kernels.derive_session_keys(cell.seed, cell.n, cell.N, range(4), range(5))
    starts = kernels.draw_initial_weights(keys, cell.layout, cell.start_range)
    np.testing.assert_array_equal(recorded["recorded_weights"][:, :, 0], starts)
    stopped = compute.train_block(cell.replace(trainer=fd.Newton(max_steps=9)), range(4), range(5))
    assert (stopped["steps"] == 9).all()
    assert (stopped["status"] == fd.Status.OUT_OF_STEPS).all()
    np.testing.assert_array_equal(recorded["recorded_weights"][:, :, 1], stopped["weights"])
