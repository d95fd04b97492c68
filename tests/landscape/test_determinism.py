"""A landscape has the same bits everywhere, and they change only with the numerics version."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from landscape_reference import compute_digest

from fractaldist.sweep.work import Exploration

DIGESTS = {1: "1aec6e922150cd9b", 2: "9b67f930ab2a2c73"}


def test_digest_changes_only_with_numerics_version():
    assert compute_digest() == DIGESTS[Exploration().get_numerics_version(None)]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
def test_digest_is_equal_on_cpu_without_avx():
    environment = {
        "NUMBA_CPU_NAME": "nehalem",
        "NUMBA_CPU_FEATURES": "+sse4.2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    }
    command = [sys.executable, "-c", "from landscape_reference import *; print(compute_digest())"]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parents[1], env=os.environ | environment
    )
    assert output.decode().strip() == compute_digest()
