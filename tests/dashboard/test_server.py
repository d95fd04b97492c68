import http.client
import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

import fractaldist as fd
from fractaldist import cli


def get_status_code(port, path="/", method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_command_listens_on_loopback_until_sigterm(tmp_path):
    command = [sys.executable, "-m", "fractaldist", "dashboard", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = urlsplit(process.stdout.readline().decode().split()[-1])
            assert get_status_code(port := url.port, f"/view?{url.query}") == 200
            sockets = psutil.Process(process.pid).net_connections()
            assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", port)]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.communicate()[1] == b""
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_only_get_of_known_paths_is_served(tmp_path):
    with fd.dashboard(tmp_path) as dashboard:
        key = urlsplit(dashboard.url).query
        assert get_status_code(dashboard.port, f"/view?{key}", "POST") == 501
        assert get_status_code(dashboard.port, f"/panels.html?{key}") == 404
        assert get_status_code(dashboard.port, f"/../server.py?{key}") == 404


@pytest.mark.parametrize("path", ["/", "/view"])
def test_key_is_required_for_any_host_header(tmp_path, path):
    with fd.dashboard(tmp_path) as dashboard:
        key = urlsplit(dashboard.url).query
        for host in (f"127.0.0.1:{dashboard.port}", "localhost:9000", "hub.example"):
            assert get_status_code(dashboard.port, f"{path}?{key}", Host=host) == 200
            for invalid_query in ("", "key=", "key=%C3%A9", key[:-1]):
                assert get_status_code(dashboard.port, f"{path}?{invalid_query}", Host=host) == 403


def test_same_store_reuses_server_until_closed(tmp_path):
    with fd.dashboard(tmp_path) as dashboard:
        assert fd.dashboard(str(tmp_path)) is dashboard
        assert dashboard.url in repr(dashboard)
    with pytest.raises(ConnectionRefusedError):
        get_status_code(dashboard.port)
    with fd.dashboard(tmp_path, port=dashboard.port) as reopened:
        assert get_status_code(reopened.port, f"/?{urlsplit(reopened.url).query}") == 200


def test_jupyterhub_notebook_embeds_proxy_url(tmp_path, monkeypatch):
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    monkeypatch.delenv("JUPYTERHUB_SERVICE_PREFIX", raising=False)
    with fd.dashboard(tmp_path) as dashboard:
        assert f'<object data="{dashboard.url}"' in dashboard._repr_html_()
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/me/")
    with fd.dashboard(tmp_path) as dashboard:
        assert f'<object data="/user/me/proxy/{dashboard.port}/?key=' in dashboard._repr_html_()


def test_base_url_is_read_from_parent_runtime_file(tmp_path, monkeypatch):
    monkeypatch.delenv("JUPYTERHUB_SERVICE_PREFIX", raising=False)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    for pid, base in ((os.getppid(), "/node/c7/8123/"), (os.getpid(), "/another/")):
        (tmp_path / f"jpserver-{pid}.json").write_text(json.dumps({"base_url": base}))
    (tmp_path / "s").mkdir()
    with fd.dashboard(tmp_path / "s") as dashboard:
        assert (
            f'<object data="/node/c7/8123/proxy/{dashboard.port}/?key=' in dashboard._repr_html_()
        )


def test_invalid_arguments_print_one_line_error(tmp_path, capsys):
    for name in ("first", "second", "other/files"):
        (tmp_path / name).mkdir(parents=True)
    with fd.dashboard(tmp_path / "first") as dashboard:
        for arguments, cause in [
            ([tmp_path / "typo"], "there is no store at"),
            ([tmp_path / "other"], "not a fractaldist store"),
            (
                [tmp_path / "second", "--port", dashboard.port],
                f"cannot listen on port {dashboard.port}",
            ),
            ([tmp_path / "second", "--port", 70000], "port is 70000"),
        ]:
            assert cli.main(["dashboard", *map(str, arguments)]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            assert cause in line
