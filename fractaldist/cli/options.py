"""The options that several commands share: the store's location, and the cluster to use."""

import argparse
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any
lazy import logging

lazy import dask.config
lazy import distributed

from fractaldist import store
from fractaldist.errors import InputError
lazy from fractaldist.runner import connection
lazy from fractaldist.runner.cluster import batch

_TLS_FILE_OPTIONS = {
    "tls_ca_file": "certificate authority",
    "tls_cert": "certificate",
    "tls_key": "private key",
}
_JSON_FOR_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", help="a directory, or a URL such as s3://bucket/out.zarr")
    add_key_value_option(
        parser,
        "--storage-option",
        "passed to fsspec, as in endpoint_url=http://localhost:8333; "
        "keep credentials in the environment, since other users can see a command line",
    )


def locate_store(args: argparse.Namespace) -> store.Location:
    return store.parse_location(args.store, dict(args.storage_option))


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that computes a sweep file into a store."""
    parser.add_argument("sweep", help="a TOML file with Sweep's arguments as its keys")
    add_store_arguments(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="show the plan and any job script, and do nothing"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress and no summary")
    add_cluster_options(parser)


def add_sample_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick", action="store_true", help="small samples, which a full run later extends"
    )
    parser.add_argument(
        "--scale", type=float, default=1.0, metavar="FACTOR", help="multiply the sample sizes"
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to compute (by default, on all of this machine)")
    group.add_argument(
        "--workers", type=int, metavar="COUNT", help="local cores, or maximum concurrent batch jobs"
    )
    exclusive_group = group.add_mutually_exclusive_group()
    exclusive_group.add_argument("--scheduler", metavar="ADDRESS", help="a running dask scheduler")
    exclusive_group.add_argument(
        "--cluster", metavar="SYSTEM", help="local, slurm, pbs, sge, lsf, oar, moab or htcondor"
    )
    add_key_value_option(
        group, "--cluster-option", "passed to the cluster, as in walltime=02:00:00"
    )
    for name, description in _TLS_FILE_OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, metavar="FILE", help=f"the {description} for a tls:// scheduler")


def _get_cluster_options(args: argparse.Namespace) -> dict[str, Any]:
    tls_paths = {name: getattr(args, name) for name in _TLS_FILE_OPTIONS if getattr(args, name)}
    if tls_paths and not args.scheduler:
        raise InputError("TLS files are for --scheduler: other clusters generate their keys")
    if args.scheduler and ":" not in args.scheduler:
        raise InputError(f"--scheduler is {args.scheduler!r}: pass its address, as tls://host:8786")
    options = dict(args.cluster_option)
    for name in options.keys() & {"workers", "cluster"}:
        raise InputError(f"{name} is not a --cluster-option: pass it as --{name}")
    return options | tls_paths


def make_client_factory(
    args: argparse.Namespace,
) -> Callable[[], contextlib.AbstractContextManager[distributed.Client]]:
    """Validate the cluster options now, and return a function that connects later."""
    _get_cluster_options(args)
    connection.validate_worker_count(args.scheduler or args.cluster or "local", args.workers)
    return lambda: connect_cluster(args)


def describe_job_script(args: argparse.Namespace) -> str:
    """Return a batch system's job script with a heading, or "" for any other cluster."""
    if (system := connection.validate_cluster_name(args.cluster or "local")) == "local":
        return ""
    script = batch.render_job_script(system, _get_cluster_options(args))
    return f"\nEach {system} job runs:\n\n{script}"


@contextlib.contextmanager
def connect_cluster(args: argparse.Namespace) -> Iterator[distributed.Client]:
    """Yield the client that `args` describes, then close it and any cluster that it started."""
    target = args.scheduler or args.cluster or "local"
    client = connection.connect(target, workers=args.workers, **_get_cluster_options(args))
    # At INFO, dask logs a traceback for each message that it cannot send to a lost scheduler.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    # Reading results is cheap, and should neither wait for batch jobs nor keep them running.
    try:
        with dask.config.set(scheduler="threads"):
            yield client
    finally:
        if client.status != "running":  # dask logs a traceback when it fails to reconnect
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        client.close()


def add_key_value_option(parser: Any, flag: str, help: str) -> None:
    parser.add_argument(
        flag, type=_parse_key_value, action="append", default=[], metavar="KEY=VALUE", help=help
    )


def _parse_key_value(text: str) -> tuple[str, Any]:
    """Parse the value as JSON if it is valid JSON, and otherwise keep it as a string.

    >>> _parse_key_value("cores=4"), _parse_key_value("log-directory=logs")
    (('cores', 4), ('log_directory', 'logs'))
    >>> _parse_key_value("anon=false"), _parse_key_value("anon=False")
    (('anon', False), ('anon', False))
    """
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    with contextlib.suppress(ValueError):
        return key.replace("-", "_"), json.loads(_JSON_FOR_PYTHON_LITERALS.get(value, value))
    return key.replace("-", "_"), value
