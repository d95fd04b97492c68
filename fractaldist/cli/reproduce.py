"""Repeat the published experiments, and write a report with a verdict on each claim.

The same command resumes after any interruption, and only redraws once the stores are complete.
"""

import argparse
import atexit
import gc

from fractaldist.cli import options
lazy from fractaldist import validation
lazy from fractaldist.model.trainers import parse_trainer
lazy from fractaldist.reports import reproduce
lazy from fractaldist.reports.context import MAX_SCALE
lazy from fractaldist.reports.directory import ReportDirectory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "outdir",
        nargs="?",
        default="reproduction",
        help="the directory for the page, figures, tables and stores (default: %(default)s)",
    )
    options.add_sample_size_options(parser)
    parser.add_argument(
        "--trainer",
        default="flow",
        metavar="NAME",
        help="flow (the default), newton, natural, or cg: the thesis's method, which is far slower",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    options.add_cluster_options(parser)


def main(args: argparse.Namespace) -> None:
    trainer = parse_trainer(args.trainer)
    validation.validate_positive("scale", args.scale, MAX_SCALE)
    ReportDirectory(args.outdir, "reproduce")  # validated before a cluster starts
    atexit.register(gc.freeze)  # skips the slow garbage collection of the figures at exit
    report_options = {"quick": args.quick, "scale": args.scale, "progress": not args.quiet}
    with options.connect_cluster(args) as client:
        page = reproduce(args.outdir, trainer=trainer, client=client, **report_options)
    print(f"The report is at {page.resolve().as_uri()}")
