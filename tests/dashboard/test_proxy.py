"""A notebook under a real Jupyter server with a base URL, as Open OnDemand starts one."""

import json
import os
import signal
import socket
import sys

import pytest
from bokeh_figures import read_column
from jupyter_client import BlockingKernelClient
from playwright.sync_api import expect
from processes import Processes
from stores import wait_until

from fractaldist import store

pytestmark = pytest.mark.slow

BASE_URL = "/node/c7/8123/"
CELL_SOURCE = """
import fractaldist as fd
sweep = fd.Sweep(n=2, N=20, realizations=10**7, sessions=10, trainer="newton")
job = fd.submit(sweep, "s", fd.connect(workers=1), progress=False)
fd.dashboard("s")
"""


@pytest.fixture
def jupyter(page, tmp_path):
    """Yield the server's URL and authorization headers, with `page` logged in."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--ip=127.0.0.1", f"--port={port}", "--port-retries=0", "--allow-root"]
    directories = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "RUNTIME")}
    environment = os.environ | directories | {"JUPYTER_TOKEN": (token := os.urandom(16).hex())}
    with Processes(tmp_path) as processes:
        command = [sys.executable, "-m", "jupyter_server", f"--ServerApp.base_url={BASE_URL}"]
        server = processes.start(*command, *options, env=environment)
        wait_until(lambda: "is running at" in server.log.read_text())
        page.request.get(f"http://127.0.0.1:{port}{BASE_URL}api/status?token={token}")
        yield f"http://127.0.0.1:{port}{BASE_URL}", {"Authorization": f"token {token}"}


def test_proxy_serves_both_dashboards_until_kernel_is_killed(page, jupyter, tmp_path):
    url, headers = jupyter
    kernel_id = page.request.post(f"{url}api/kernels", data="{}", headers=headers).json()["id"]
    kernel, outputs = BlockingKernelClient(), []
    kernel.load_connection_info(
        json.loads((tmp_path / f"RUNTIME/kernel-{kernel_id}.json").read_text())
    )
    kernel.start_channels(hb=False)
    try:
        kernel.wait_for_ready(120)
        kernel.execute_interactive(CELL_SOURCE, output_hook=outputs.append, timeout=120)
    finally:
        kernel.stop_channels()
    (result,) = [output for output in outputs if output["msg_type"] == "execute_result"]
    page.route(
        f"{url}notebook",
        lambda route: route.fulfill(
            body=result["content"]["data"]["text/html"], content_type="text/html"
        ),
    )
    page.goto(f"{url}notebook")
    iframe = page.frames[1]
    expect(iframe.locator("#state")).to_have_text("running")
    expect(page.get_by_text("Run this cell again")).to_be_hidden()
    assert iframe.url.startswith(f"{url}proxy/")
    assert sum(read_column(iframe, "distribution", "bars", "count")) > 0

    with page.expect_popup() as popup:
        iframe.locator("#dask").click()
    expect(popup.value).to_have_title("Dask: Status")
    expect(popup.value.locator("canvas").first).to_be_attached()
    assert popup.value.url.startswith(f"{url}proxy/")
    popup.value.close()
    assert page.errors == []

    # A kernel that is shut down would cancel its job first, which the page may or may not see.
    os.kill(store.read_heartbeat(store.parse_location(tmp_path / "s")).pid, signal.SIGKILL)
    expect(iframe.locator("#state")).to_have_text("unknown")
    expect(iframe.locator("#same-process")).to_be_visible()
    page.reload()  # like reopening the saved notebook: the proxy now responds with an error
    expect(page.get_by_text("Run this cell again")).to_be_visible()
    page.close()
    page.errors = [line for line in page.errors if "Failed to load resource" not in line]
