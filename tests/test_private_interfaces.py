"""Uses of dask's and numba's private interfaces that an upstream change would break silently.

Other such uses raise an error, or have separate tests:

- the scheduler's token router, and workers without routes: runner/cluster/test_http_auth.py
- the worker that closes without waiting: runner/cluster/test_local.py
- a client that closes its cluster, and one that fails to connect: runner/test_connection.py
- the set of open clients: runner/test_credentials.py
- a batch cluster's table of jobs: runner/cluster/test_job_monitor.py
- numba's pipeline and `cgutils`, without which no kernel compiles: kernels/test_pipeline.py
- Bokeh's script files and its JavaScript interface: dashboard/test_browser.py
"""

import inspect
import os
import subprocess
import sys

import distributed
import llvmlite.binding
import numba

from fractaldist.kernels import compilation
from fractaldist.runner.cluster.local import start_local_cluster
from fractaldist.runner.dispatch import get_max_workers


def test_adaptive_maximum_is_readable():
    with start_local_cluster(1, n_workers=0) as cluster, distributed.Client(cluster) as client:
        assert get_max_workers(client) == 0
        cluster.adapt(maximum=7)
        assert get_max_workers(client) == 7


def test_worker_close_accepts_executor_wait():
    assert "executor_wait" in inspect.signature(distributed.Worker.close).parameters


def test_cpu_features_match_llvmlite():
    features = llvmlite.binding.get_host_cpu_features()
    assert features.get("avx512f", False) == compilation.HAS_32_REGISTERS


def test_second_process_loads_kernels_from_the_cache_directory(tmp_path):
    program = "from fractaldist.kernels import streams; streams.derive_stream_keys(1, 2)"
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA")}
    environment |= {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    first_log, second_log = (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        for _ in range(2)
    )
    assert ("data saved" in first_log, "data saved" in second_log) == (True, False)
    assert {index.relative_to(tmp_path).parts[0] for index in tmp_path.rglob("*.nbi")} == {
        compilation.get_cache_directory().name
    }


def test_kernels_have_no_reference_counting():
    def get_second(values):
        return values[1:][0]

    def has_reference_counting(compiled):
        compiled.compile(signature := (numba.float64[::1],))
        return "NRT_" in compiled.inspect_llvm(signature)

    assert (
        has_reference_counting(compilation.kernel(get_second)),
        has_reference_counting(numba.njit(get_second)),
    ) == (False, True)
