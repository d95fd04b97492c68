"""The state that the sections of one report share."""

import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import distributed
import numpy as np
lazy import pandas as pd
lazy import xarray as xr

import fractaldist as fd
from fractaldist.reports.claims import Claim
from fractaldist.reports.page import Page
from fractaldist.schema import USABLE

# An alias is evaluated lazily, whereas `dataclass` would evaluate the annotation and import xarray.
type _DatasetCache = dict[Hashable, xr.Dataset]
MAX_SCALE = 1000


@dataclass
class ReportContext:
    """A report's page, cluster and settings, and the sweeps and claims that it has so far."""

    page: Page
    client: distributed.Client
    trainer: Any
    quick: bool
    progress: bool
    scale: float = 1.0
    claims: list[Claim] = field(default_factory=list)
    trainer_labels: dict[str, None] = field(default_factory=dict)
    """The trainers of the recorded sweeps, as an ordered set."""
    _sweep_rows: list[dict[str, Any]] = field(default_factory=list)
    _background_jobs: dict[str, tuple[fd.Sweep, fd.Job]] = field(default_factory=dict)
    _datasets: _DatasetCache = field(default_factory=dict)

    def get_sample_size(self, full: int, quick: int) -> int:
        """Return `full` or `quick` times `scale`. It is at least 2, unless it is 0."""
        size = quick if self.quick else full
        return size and max(math.ceil(self.scale * size), 2)

    def get_store_path(self, store: str) -> Path:
        return self.page.folder / "stores" / f"{store}.zarr"

    def submit_sweep(self, store: str, sweep: fd.Sweep) -> None:
        """Start a sweep in the background, for a later `run_sweep`.

        A store has one writer at a time, so this first waits for its previous background sweep.
        """
        if store in self._background_jobs:
            self.run_sweep(store, self._background_jobs[store][0])
        job = fd.submit(sweep, self.get_store_path(store), self.client, progress=False)
        self._background_jobs[store] = sweep, job

    def cancel_jobs(self) -> None:
        for _, job in self._background_jobs.values():
            job.cancel()

    def run_sweep(self, store: str, sweep: fd.Sweep, variables: Sequence[str] = ()) -> xr.Dataset:
        """Run or resume a sweep, and load ``status`` and `variables`, by default all of them."""
        selected = frozenset({"status", *variables} if variables else ())
        if (sweep, selected) not in self._datasets:
            if self.progress:
                print(f"{store}: {sweep.size:,} sessions", file=sys.stderr)
            job = fd.submit(sweep, self.get_store_path(store), self.client, progress=self.progress)
            try:
                self.page.save_figures()  # single-threaded, so overlap it with the training
                ds = job.result()
            finally:
                job.cancel()
            ds = ds.drop_vars([name for name in ds.data_vars if selected and name not in selected])
            self._datasets[sweep, selected] = ds.load(scheduler="threads")
            self.record_sweep(store, repr(sweep), ds)
        return self._datasets[sweep, selected]

    def record_sweep(self, store: str, description: str, ds: xr.Dataset) -> None:
        """Add a row to the table of `add_sessions_section`."""
        status = ds["status"].values
        if "trainer" in ds.coords:
            self.trainer_labels |= dict.fromkeys(np.atleast_1d(ds["trainer"].values).tolist())
        planned_count = np.count_nonzero(status != fd.Status.NOT_PLANNED)
        row = {
            "store": self.get_store_path(store).name,
            "sweep": description,
            "sessions": planned_count,
            "certified": np.count_nonzero(status == fd.Status.MINIMUM),
            "degenerate": np.count_nonzero(status == fd.Status.DEGENERATE),
            "left out": planned_count - np.count_nonzero(np.isin(status, USABLE)),
        }
        if row not in self._sweep_rows:
            self._sweep_rows.append(row)

    def add_table(self, name: str, caption: str, data: Any, displayed: Any) -> None:
        """Save `data`, a Dataset or a DataFrame's rows, and display the rows `displayed`."""
        is_dataset = isinstance(data, xr.Dataset)
        rows = data.to_dataframe().reset_index() if is_dataset else pd.DataFrame(data)
        self.page.table(name, caption, rows, pd.DataFrame(displayed))

    def add_sessions_section(self) -> None:
        self.page.section("Sessions")
        caption = (
            "Every sweep behind this page. The analyses exclude sessions that failed or reached "
            "the step limit. Sweeps in one store share the sessions that they have in common."
        )
        self.page.table("sessions", caption, pd.DataFrame(self._sweep_rows))
