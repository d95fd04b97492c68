"""Answer the questions that the thesis leaves open, with a page for each.

The same command resumes after any interruption, and only redraws once the stores are complete.
"""

import argparse
import textwrap

from fractaldist.cli import options
lazy from fractaldist.reports.studies import select_studies, study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default="all",
        help="teacher-student, exponent, capacity, distribution, minima, landscape, walls, "
        "roughness, activations, dimension, optimizers, or all (the default)",
    )
    parser.add_argument(
        "outdir",
        nargs="?",
        default="studies",
        help="each study's page, figures, tables and stores go in OUTDIR/NAME "
        "(default: %(default)s)",
    )
    options.add_sample_size_options(parser)
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    options.add_cluster_options(parser)


def main(args: argparse.Namespace) -> None:
    names = select_studies(args.name, args.outdir, args.scale)
    study_options = {"quick": args.quick, "scale": args.scale, "progress": not args.quiet}
    with options.connect_cluster(args) as client:
        for name in names:
            for question, answer, page in study(name, args.outdir, client=client, **study_options):
                link = f"The report is at {page.resolve().as_uri()}\n"
                print(question, textwrap.fill(answer, 100), link, sep="\n", flush=True)
