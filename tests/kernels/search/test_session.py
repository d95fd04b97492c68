import threading

import numpy as np
import pytest
import reference

import fractaldist as fd
from fractaldist import Status, kernels
from fractaldist.kernels.activations import SMOOTH_ACTIVATIONS


def run_search(x, y, n, hops, bound, activation="tanh", **options):
    """One session's weights and results, on the given samples."""
    keys = kernels.derive_session_keys(0, n, len(x), range(1), range(1))
    results = kernels.train_sessions(
        kernels.SearchOptions(),
        kernels.draw_initial_weights(keys, n, min(bound, 1)),
        keys,
        x[None],
        y[None],
        activation=activation,
        bound=float(bound),
        budget=n + hops,
        **options,
    )
    return {name: values[0, 0] for name, values in results.items()}


def draw_random_walk(N, seed=0):
    return np.linspace(-1, 1, N), np.random.default_rng(seed).normal(size=N).cumsum() / N**0.5


@pytest.mark.parametrize("n", [2, 3])
def test_search_matches_the_best_of_many_uniform_starts(block, n):
    cell = {"n": n, "N": 25 * n, "realizations": 4}
    starts = block(**cell, sessions=500, start_range=10, trainer="newton")["error"].min(axis=1)
    results = block(**cell, trainer="search")
    assert (results["status"] == Status.MINIMUM).all()
    assert (results["error"][:, 0] <= starts * (1 + 1e-9)).all()


def test_search_finds_a_minimum_with_clustered_units():
    min_error = (
        0.006940684567  # which 2 of 50,000 Newton starts from ±10 reach; the next is 3% higher
    )
    x, (y,) = fd.Brownian().get_positions(125), kernels.draw_brownian_curves(2027, 125, range(3, 4))
    assert run_search(x, y, 5, 16_000, 10)["error"] == pytest.approx(min_error, rel=1e-6)


def test_a_few_hops_beat_many_starts_on_a_large_network(block):
    cell = {"n": 16, "N": 400, "bound": 80, "realizations": 2}
    starts = block(**cell, sessions=10, trainer="newton")["error"].min(axis=1)
    assert (block(**cell, trainer=fd.Search(200))["error"][:, 0] < starts).all()


def test_a_short_search_leaves_no_idle_unit(block):
    results = block(
        n=8, N=200, bound=40, realizations=8, sessions=8, seed=2027, trainer=fd.Search(27)
    )
    assert (results["status"] == Status.MINIMUM).all()


@pytest.mark.parametrize("activation", SMOOTH_ACTIVATIONS)
@pytest.mark.parametrize(("bound", "decay"), [(60, 0.0), (60, 1e-6), (np.inf, 1e-6)])
def test_the_result_passes_the_reference_certificate(activation, bound, decay):
    x, y = draw_random_walk(300)
    result = run_search(x, y, 12, 60, bound, activation, weight_decay=decay)
    weights = result["weights"]
    assert result["status"] in (Status.MINIMUM, Status.DEGENERATE)
    assert np.abs(weights).max() <= bound
    assert result["error"] == pytest.approx(
        reference.compute_error(weights, x, y, activation), rel=1e-8
    )
    assert result["error"] < 0.1 * y.var()
    if result["status"] == Status.MINIMUM:
        assert reference.is_certified(weights, x, y, bound, activation, decay)


@pytest.mark.parametrize("bound", [20, 100, np.inf])
def test_a_result_on_many_samples_is_certified_on_the_samples(bound):
    x, y = draw_random_walk(4001)
    result = run_search(x, y, 3, 60, bound, weight_decay=1e-9)
    assert result["status"] == Status.MINIMUM
    assert result["error"] == pytest.approx(reference.compute_error(result["weights"], x, y))
    assert reference.is_certified(result["weights"], x, y, bound, weight_decay=1e-9)


def test_search_locates_a_step_to_one_of_many_samples():
    x = np.linspace(-1, 1, 4001)
    y = np.tanh(1500 * (x - 0.3001))
    assert run_search(x, y, 1, 40, 2000)["error"] < 1e-12


def test_hops_explain_more_of_white_noise_than_growth_does():
    x, y = np.linspace(-1, 1, 3000), np.random.default_rng(0).normal(size=3000)
    grown, annealed = (y.var() - run_search(x, y, 12, hops, 100)["error"] for hops in (0, 300))
    assert annealed > 1.2 * grown > 0


def test_search_fits_steps_in_a_densely_sampled_interval():
    x = np.concatenate([np.linspace(-1, 0.7, 40), np.linspace(0.8, 1, 560)])
    centres, heights = np.linspace(0.81, 0.99, 14), np.resize([0.3, -0.2, 0.1], 14)
    y = np.tanh(400 * (x[:, None] - centres)) @ heights
    assert run_search(x, y, 14, 2000, 500)["error"] < 1e-12


@pytest.mark.parametrize(("n", "N"), [(1, 1), (1, 2), (3, 4), (7, 5), (13, 20)])
@pytest.mark.parametrize("bound", [10, np.inf])
def test_more_weights_than_samples_fit_them_exactly(n, N, bound):
    result = run_search(*draw_random_walk(N), n, 20, bound)
    assert result["status"] == Status.DEGENERATE
    assert result["error"] < 1e-10


def test_a_constant_target_is_an_exact_fit():
    result = run_search(np.linspace(-1, 1, 200), np.zeros(200), 12, 20, 10)
    assert (result["status"], result["error"]) == (Status.DEGENERATE, 0)


@pytest.mark.parametrize(
    ("n", "N", "hops"), [(3, 75, 0), (3, 75, 100), (3, 5000, 100), (12, 300, 0), (12, 300, 100)]
)
def test_the_history_is_the_running_minimum_of_the_error(n, N, hops):
    options = {"n": n, "N": N, "bound": 5 * n, "holdout": 0.2, "trainer": fd.Search(hops)}
    result = fd.train(**options, history=True)
    assert result.steps == result.step[-1] == n + hops
    assert (np.diff(result.error_history) <= 1e-12).all()
    assert result.error_history[-1] == result.error == fd.train(**options).error


@pytest.mark.parametrize("N", [200, 4000])
def test_the_final_error_never_exceeds_the_initial_one(N):
    options = {"n": 8, "N": N, "bound": 40}
    optimized = fd.train(**options, trainer=fd.Search(200))
    restarted = fd.train(**options, trainer=fd.Search(0), start=reference.join_weights(optimized))
    assert (
        restarted.error
        <= optimized.error * (1 + 1e-9)
        < fd.train(**options, trainer=fd.Search(0)).error
    )


@pytest.mark.parametrize("N", [300, 2001])
def test_a_session_does_not_depend_on_the_others_in_its_block(block, N):
    cell = {"n": 12, "N": N, "bound": 60, "trainer": fd.Search(20)}
    two_sessions, one_session = (
        block(**cell, realizations=2, sessions=2),
        block(**cell, realizations=2),
    )
    assert np.array_equal(two_sessions["weights"][:, :1], one_session["weights"])
    assert two_sessions["error"][0, 0] != two_sessions["error"][0, 1]


@pytest.mark.parametrize("n", [2, 12])
def test_a_stop_signal_interrupts_a_search(n):
    run_search(*draw_random_walk(300), n, 0, 10)  # compiled first, so that it stops in mid-run
    stop = kernels.StopSignal()
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(kernels.Stopped):
        run_search(*draw_random_walk(300), n, 10**10, 10, stop=stop)


@pytest.mark.parametrize("hops", [-1, 2.5, "many", True, 10**11])
def test_invalid_hops_are_rejected(hops):
    with pytest.raises(fd.InputError, match="hops is"):
        fd.Search(hops)
