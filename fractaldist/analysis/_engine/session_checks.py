"""Reject a Dataset whose entries are duplicates or aggregates of sessions, or all unusable."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fractaldist import kernels, schema
from fractaldist.analysis._engine.ensemble import Ensemble, split_teacher
from fractaldist.errors import InputError
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.schema import WEIGHT_VARIABLES, WITHIN_CELL, Status
from fractaldist.weight_layout import WeightLayout

_REQUIRED_LABELS = ("target", "trainer", "bound", "n", "N", *WITHIN_CELL)
_MAX_CHECKED_CELLS, _MAX_CHECKED_SESSIONS = 3, 12


def reject_duplicates(ds: xr.Dataset, cells: Sequence[Ensemble]) -> None:
    """Reject duplicate sessions, which would narrow intervals and inflate ``confirmed``."""
    if all(ds.indexes[dim].is_unique for dim in WITHIN_CELL if dim in ds.indexes):
        return
    if any(cell.is_used.any() and _has_duplicate_labels(cell) for cell in cells):
        raise InputError(
            "ds has the same sessions or realizations twice, as after xr.concat of overlapping "
            "runs: join the stores with fd.merge, or run disjoint realizations or sessions"
        )


def reject_aggregates(ds: xr.Dataset, cells: Sequence[Ensemble]) -> None:
    """Reject a Dataset that was reduced over a dimension, as by ``ds.mean`` or ``ds.min``.

    A reduction drops labels or makes integers float. Valid operations can too, so the weights
    decide: they must reproduce the stored E.
    """
    has_labels = all(name in ds.variables or name in ds.dims for name in _REQUIRED_LABELS)
    label_kinds = {ds[name].dtype.kind for name in WITHIN_CELL if name in ds.indexes}
    has_integers = ds["status"].dtype == np.int8 and "f" not in label_kinds
    if has_labels and has_integers:
        return
    is_population = "teacher_weights" in ds and not schema.get_labels(ds, "N", 1).values.any()
    has_targets = is_population or {"x", "y"} <= set(ds.variables)
    if has_targets and set(WEIGHT_VARIABLES) <= set(ds.variables):
        finished_cells = [cell for cell in reversed(cells) if cell.statuses.finished_count]
        is_valid = all(map(_has_consistent_weights, finished_cells[:_MAX_CHECKED_CELLS]))
    else:
        is_valid = has_labels or has_integers
    if not is_valid:
        raise InputError(
            "ds is aggregated over sessions, as after ds.mean() or ds.min(): pass per-session "
            "data, or fd.analysis.best(ds) for the lowest session"
        )


def reject_unusable(cells: Sequence[Ensemble]) -> None:
    """Name the statuses of the finished sessions, if there are some and none is used."""
    if any(cell.is_used.any() for cell in cells):
        return
    counts: Counter[int] = Counter()
    for cell in cells:
        counts.update(dict(enumerate(np.bincount(cell.read_statuses().ravel()).tolist())))
    finished = [(count, Status(s)) for s, count in counts.items() if count and s > Status.PENDING]
    if finished:
        summary = ", ".join(f"{count:,} {status.name.lower()}" for count, status in finished)
        raise InputError(
            f"there is no session to analyse, since each finished one ({summary}) has a status "
            "that is not included, or a value that is not finite: pass the statuses to use as "
            "include="
        )


def validate_error(cell: Ensemble, computed: float, stored: float) -> None:
    """Reject weights whose `computed` E differs from the `stored` one."""
    if not _is_same_error(computed, stored):
        raise InputError(
            f"the weights give E = {computed:.4g} with activation={cell.activation!r}, but the "
            f"stored E is {stored:.4g}: if xr.concat has mixed activations, add them as a "
            "coordinate named 'activation'"
        )


def _is_same_error(computed: float, stored: float) -> bool:
    return math.isclose(computed, stored, rel_tol=1e-3, abs_tol=schema.EXACT_FIT_ERROR)


def _has_duplicate_labels(cell: Ensemble) -> bool:
    """Runs with different seeds share realization labels, so the curves must be equal too."""
    sessions = pd.Index(cell.get_labels("session")[cell.is_used.any(axis=0)])
    rows = np.flatnonzero(cell.is_used.any(axis=1))
    keys = pd.DataFrame({"label": cell.get_labels("realization")[rows]})
    name = "teacher_weights" if "y" not in cell.ds or cell.is_population else "y"
    if keys.duplicated().any() and name in cell.ds and "session" not in cell.ds[name].dims:
        checksums = np.asarray(np.nansum(cell.read_array(name), axis=1))
        keys["checksum"] = np.broadcast_to(checksums, len(cell.is_used))[rows]
    return sessions.has_duplicates or bool(keys.duplicated().any())


def _has_consistent_weights(cell: Ensemble) -> bool:
    """Recompute E for the first used sessions, without assuming that n and N are intact."""
    rows, columns = np.argwhere(cell.is_used)[:_MAX_CHECKED_SESSIONS].T
    indexers = {
        "realization": xr.Variable("sample", np.array([cell.statuses.rows[i] for i in rows], int)),
        "session": xr.Variable(
            "sample", np.array([cell.statuses.columns[i] for i in columns], int)
        ),
    }
    names = ["error", "x", "y", "teacher_weights", *WEIGHT_VARIABLES]
    sample = cell.ds[[name for name in names if name in cell.ds] + cell.holdout_variables]
    sample = sample.isel(cell.index, missing_dims="ignore").isel(indexers, missing_dims="ignore")
    sample = sample.compute().transpose(..., "input", missing_dims="ignore")
    sessions = (sample.isel(sample=i, missing_dims="ignore") for i in range(len(rows)))
    return all(_is_same_error(_compute_error(cell, s), s["error"].item()) for s in sessions)


def _compute_error(cell: Ensemble, session: xr.Dataset) -> float:
    """Return E of one padded session. Padding units and inputs get weights of 0."""
    w, theta, a, c = (session[name].values for name in WEIGHT_VARIABLES)
    w, theta, a = w.reshape(theta.size, -1), theta.ravel(), a.ravel()
    if "x" not in session or ("teacher_weights" in session and session["x"].isnull().all()):
        is_unit, input_dim = np.isfinite(a), cell.input_dim
        weights = WeightLayout.join(w[is_unit, :input_dim], theta[is_unit], a[is_unit], c)
        x, y = split_teacher(session["teacher_weights"].values, input_dim)
        return kernels.compute_errors(
            weights[None, None], x[None], y[None], cell.activation, population=True
        ).item()
    x, y = session["x"].values.reshape(session["y"].size, -1), session["y"].values.ravel()
    is_training = np.isfinite(x[:, 0])
    if cell.holdout_variables:
        is_training &= ~session["held_out"].values.astype(bool)
    if x.shape[1] != w.shape[1]:
        return np.nan
    x, w, theta, a = map(np.nan_to_num, (x[is_training], w, theta, a))
    with np.errstate(all="ignore"):
        outputs = ACTIVATIONS[cell.activation].function(x @ w.T + theta) @ a + c
        return np.sum((outputs - y[is_training]) ** 2) / len(x)
