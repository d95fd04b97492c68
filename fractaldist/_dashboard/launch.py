"""`dashboard`: serve a store's page in the background, and show it in a notebook."""

import html
import os
import threading
from collections.abc import Mapping
from typing import Any, Self

from fractaldist import store as stores
from fractaldist import validation
from fractaldist._dashboard import jupyter
from fractaldist._dashboard.server import DashboardServer
from fractaldist.errors import InputError
from fractaldist.store.format.manifest_io import find_manifest

_open_dashboards: list[Dashboard] = []


class Dashboard:
    """A server that runs until `close` or the end of the process. `dashboard` creates one."""

    def __init__(self, location: stores.Location, port: int) -> None:
        try:
            self._server = DashboardServer(location, port)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port} ({error.strerror}): "
                "choose another, or omit port to get a free one"
            ) from None
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/?key={self._server.key}"
        """The page's URL on this machine, including the access key."""
        self.proxy_path = f"{jupyter.get_base_url()}proxy/{self.port}/?key={self._server.key}"
        """The page's path on a Jupyter server that has jupyter-server-proxy."""
        threading.Thread(
            target=self._server.serve_forever, name="fractaldist-dashboard", daemon=True
        ).start()
        _open_dashboards.append(self)

    def close(self) -> None:
        """Stop the server."""
        if self in _open_dashboards:
            _open_dashboards.remove(self)
            self._server.shutdown()
            self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f"at {self.url}" if self in _open_dashboards else "closed"
        return f"<Dashboard of {self._server.location}, {state}>"

    def _repr_html_(self) -> str:
        links = [f'<a href="{self.url}" target="_blank">{self.url}</a>']
        embedded_url = self.url
        if jupyter.has_proxy():
            embedded_url = html.escape(self.proxy_path)
            links.insert(0, f'<a href="{embedded_url}" target="_blank">through Jupyter</a>')
        # A saved notebook outlives the server. If the request fails, an object element renders its
        # children, whereas an iframe would render the browser's or the proxy's error page.
        return (
            f"<p>Open in a new tab: {' or '.join(links)}</p>"
            f'<object data="{embedded_url}" type="text/html" title="fractaldist dashboard" '
            'style="width: 100%; height: 850px">'
            "<p><b>This dashboard has stopped, or cannot be reached from this browser.</b> "
            "Run this cell again to start it.</p></object>"
        )


def dashboard(
    store: str | os.PathLike[str] | stores.Location,
    storage_options: Mapping[str, Any] | None = None,
    *,
    port: int | None = None,
) -> Dashboard:
    """Serve a live, read-only web page about a store, on loopback, in a background thread.

    As the last expression of a notebook cell, the result displays the page. A second call for the
    same store returns the same server.

    Parameters
    ----------
    store : str or path-like
        A path, or an fsspec URL such as ``s3://bucket/out.zarr``.
    storage_options : dict, optional
        Passed to fsspec, for example credentials or an endpoint.
    port : int, optional
        The port to listen on. By default, the operating system chooses a free one.

    Returns
    -------
    Dashboard
        The running server, which is also a context manager. Its ``url`` includes the access key,
        and ``close()`` stops it.

    See Also
    --------
    submit : Starts a sweep in the background.
    """
    location = stores.parse_location(store, storage_options)
    port = validation.validate_integer("port", 0 if port is None else port, 0, 65535)
    # An empty directory may become a store. For a missing path, raise the usual error.
    if find_manifest(location) is None and not location.exists(""):
        stores.read_manifest(location)
    for running in _open_dashboards:
        if vars(running._server.location) == vars(location) and port in (0, running.port):
            return running
    return Dashboard(location, port)
