"""Jobs in a real Jupyter kernel."""

import ast
import re

import pytest
from jupyter_client import KernelManager
from stores import count_finished_sessions, wait_until

SUBMIT_SOURCE = """
import fractaldist as fd
import fractaldist.sweep.blocks
fractaldist.sweep.blocks.MAX_BLOCK_SECONDS = 0.1
client = fd.connect(workers=2)
sweep = fd.Sweep(n=2, N=20, realizations=10**7, sessions=10, trainer="newton")
job = fd.submit(sweep, "long.zarr")
"""


class Kernel:
    """A kernel client that records updatable displays, as a notebook does."""

    def __init__(self, directory):
        self.manager = KernelManager()
        self.manager.start_kernel(cwd=directory)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.displays = {}

    def run_cell(self, code):
        """Execute `code`, and return its result by MIME type."""
        result = {}

        def handle_message(message):
            if message["msg_type"] == "execute_result":
                result.update(message["content"]["data"])
            elif message["msg_type"].endswith("display_data"):
                display_id = message["content"]["transient"]["display_id"]
                self.displays[display_id] = message["content"]["data"]["text/html"]

        request_id = self.client.execute(code)
        while True:
            handle_message(message := self.client.get_iopub_msg(timeout=120))
            is_idle = message["content"].get("execution_state") == "idle"
            if is_idle and message["parent_header"].get("msg_id") == request_id:
                break
        while (reply := self.client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass
        assert reply["content"]["status"] == "ok", reply["content"].get("traceback")
        return result

    def evaluate(self, expression):
        return ast.literal_eval(self.run_cell(expression)["text/plain"])

    def read_first_display(self):
        self.run_cell("import time; time.sleep(0.2)")
        return next(iter(self.displays.values()))


@pytest.fixture
def kernel(tmp_path):
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


def test_job_reports_progress_shares_cluster_cancels_and_resumes(kernel, tmp_path):
    kernel.run_cell(SUBMIT_SOURCE)
    assert not kernel.evaluate("job.done()")
    wait_until(lambda: re.search('progress value="[1-9]', kernel.read_first_display()))

    kernel.run_cell("second = fd.submit(fd.Sweep(n=1, N=20, realizations=5), 'short.zarr')")
    assert kernel.evaluate("int(second.result().error.count())") == 5
    assert kernel.evaluate("job.progress().state") == "running"
    spans = kernel.evaluate(
        "sorted(client.cluster.scheduler.extensions['spans'].spans_search_by_tag)"
    )
    assert {"sweep long.zarr", "sweep short.zarr"} <= set(spans)
    assert "train-newton" in kernel.evaluate("sorted(client.cluster.scheduler.task_prefixes)")
    assert (
        '<object data="http://127.0.0.1:'
        in kernel.run_cell("fd.dashboard('long.zarr')")["text/html"]
    )

    kernel.manager.restart_kernel(now=True)
    kernel.client.wait_for_ready(120)
    kernel.displays.clear()
    stored_count = count_finished_sessions(tmp_path / "long.zarr")
    kernel.run_cell(SUBMIT_SOURCE)
    assert kernel.evaluate("(p := job.progress()).done - p.computed") == stored_count > 0
    wait_until(lambda: kernel.evaluate("job.progress().computed"))

    kernel.run_cell("job.cancel()")
    assert kernel.evaluate("job.progress().state") == "cancelled"
    wait_until(lambda: "cancelled" in kernel.read_first_display())
    assert count_finished_sessions(tmp_path / "long.zarr") > stored_count
    with pytest.raises(AssertionError, match=r"^\['FractaldistError: .*submit it again to resume"):
        kernel.run_cell("job.result()")
