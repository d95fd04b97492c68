"""Format estimates, and test published claims against them."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from fractaldist.reports.page import Page
lazy from fractaldist.analysis import Estimate, estimate_of
lazy from fractaldist.plot import style

AGREES, DISAGREES, UNDECIDED, NOT_TESTABLE = "agrees", "disagrees", "undecided", "not testable"
VERDICT_RULES = (
    "Intervals are 95% and resample realizations. A number agrees if it lies within three combined "
    "standard errors of the published one, whose error we take from its sample size and its last "
    "digit. A qualitative claim gets the test named beside its verdict, and is undecided if our "
    "interval contains that threshold."
)
_MAX_Z_SCORE = 3
_SOLVER_TOLERANCE = 1e-9  # smaller values and differences count as 0
_VERDICT_PHRASES = {
    AGREES: "agree with {}",
    DISAGREES: "disagree with {}",
    UNDECIDED: "leave {} undecided",
    NOT_TESTABLE: "cannot test {}",
}
_VERDICT_SYMBOLS = {AGREES: "✓", DISAGREES: "✗", UNDECIDED: "?", NOT_TESTABLE: "–"}


class Claim(NamedTuple):
    """A row of claims.csv, whose columns have these names."""

    where: str
    claim: str
    published: str
    ours: str
    verdict: str
    reason: str = ""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    expected: str = ""
    """The number or the inequality that the verdict tests, such as "below 5%"."""


def check_value(
    where: str, claim: str, published: str, estimate: Estimate, sample_ratio: float = 0
) -> Claim:
    """Test a published number, given with its printed digits, by its z-score.

    `sample_ratio` is our sample size over the published one's, or 0 if that has no sampling error.
    """
    expected = float(published)
    resolution = 10.0 ** int(Decimal(published).as_tuple().exponent) if expected else 0
    combined_se = math.sqrt(estimate.se**2 * (1 + sample_ratio) + resolution**2 / 12)
    difference = estimate.value - expected
    if math.isfinite(difference + combined_se):
        z_score = abs(difference) / max(combined_se, _SOLVER_TOLERANCE)
        size = f"{abs(difference / expected):.1%}" if expected else f"{abs(difference):.2g}"
        direction = "higher" if difference > 0 else "lower"
        verdict = AGREES if z_score <= _MAX_Z_SCORE else DISAGREES
        reason = f"{size} {direction}, {_format_z_score(z_score)} standard errors"
    else:
        verdict, reason = UNDECIDED, "too few sessions"
    text, numbers = format_estimate(estimate), (estimate.value, *estimate[2:])
    return Claim(where, claim, published, text, verdict, reason, *numbers, published)


def check_threshold(
    where: str,
    claim: str,
    published: str,
    estimate: Estimate | float,
    *,
    above: float | None = None,
    below: float | None = None,
    percent: bool = False,
) -> Claim:
    """Test a qualitative claim, which holds if the interval is `above` a threshold or `below` one.

    A plain number stands for a value without sampling error.
    """
    if not isinstance(estimate, Estimate):
        estimate = Estimate(estimate, 0.0, estimate, estimate)
    expected, threshold = ("below", below) if above is None else ("above", above)
    assert threshold is not None, "pass above= or below="
    verdicts = {"above": DISAGREES, "below": DISAGREES} | {expected: AGREES}
    verdict = verdicts.get(compare_interval(estimate, threshold), UNDECIDED)
    inequality = f"{expected} " + (f"{100 * threshold:g}%" if percent else f"{threshold:g}")
    text, numbers = format_estimate(estimate, percent), (estimate.value, *estimate[2:])
    return Claim(
        where, claim, published, text, verdict, f"test: {inequality}", *numbers, inequality
    )


def describe_disagreement(claim: Claim, source: str) -> str:
    """
    >>> claim = check_threshold("§3", "Fraction at a bound", "all", 0.5, above=0.9, percent=True)
    >>> describe_disagreement(claim, "The thesis")
    'The thesis implies that the fraction at a bound is above 90%, but we measure 50%.'
    """
    # A quantity that starts with a symbol or an acronym, such as E or CPU, keeps its case.
    quantity = claim.claim[0].lower() + claim.claim[1:] if claim.claim[1].islower() else claim.claim
    return f"{source} implies that the {quantity} is {claim.expected}, but we measure {claim.ours}."


def compare_interval(estimate: Estimate, value: float) -> str:
    """Say where an estimate's interval lies relative to `value`.

    >>> [compare_interval(Estimate(1.0, 0.1, 0.8, 1.2), value) for value in (0, 1, 2)]
    ['above', 'not distinguishable from', 'below']
    """
    _, _, low, high = estimate
    return "above" if low > value else "below" if high < value else "not distinguishable from"


def _format_z_score(z_score: float) -> str:
    """Print enough digits to show on which side of `_MAX_Z_SCORE` it lies.

    >>> [_format_z_score(z_score) for z_score in (2.96, 3.04, 3.0004, 5)]
    ['3.0', '3.04', '3.0004', '5.0']
    """
    digits = 1
    while z_score > _MAX_Z_SCORE >= round(z_score, digits):
        digits += 1
    return f"{z_score:.{digits}f}"


def format_estimate(estimate: Estimate, percent: bool = False) -> str:
    """Format a value and its interval, to two significant digits of the interval's width.

    >>> format_estimate(Estimate(0.95012, 0.005, 0.9403, 0.9599))
    '0.950 (0.940 to 0.960)'
    >>> format_estimate(Estimate(4.1, 10.0, 2e-14, 7e14))
    '4.1 (too few samples for an interval)'
    >>> format_estimate(Estimate(0.03, 0.1, 0.006, 1.5))  # a positive ratio is not rounded to 0
    '0.03 (0.01 to 1.50)'
    """
    value, _, low, high = estimate.times(100 if percent else 1)
    unit = "%" if percent else ""
    if not math.isfinite(value):
        return "unknown"
    if not high - low > _SOLVER_TOLERANCE:
        return f"{value if abs(value) > _SOLVER_TOLERANCE else 0:.4g}{unit}"
    if style.is_interval_uninformative(value, low, high):
        return f"{float(f'{value:.2g}'):g}{unit} (too few samples for an interval)"
    digits = max(0, 1 - math.floor(math.log10(high - low)))
    if low > 0 and value > 0:
        digits = max(digits, -math.floor(math.log10(value)))
    return "{1:z.{0}f}{4} ({2:z.{0}f} to {3:z.{0}f})".format(digits, value, low, high, unit)


def format_variable(result: xr.Dataset, name: str, percent: bool = False) -> str:
    """Format a scalar estimate of an analysis's result."""
    return format_estimate(estimate_of(result, name), percent)


def format_column(result: xr.Dataset, name: str, percent: bool = False) -> list[str]:
    """Format each entry of a one-dimensional estimate of an analysis's result."""
    rows = np.column_stack(estimate_of(result, name))
    return [format_estimate(Estimate(*row), percent) for row in rows]


def summarize_verdicts(claims: Sequence[Claim]) -> str:
    """
    >>> summarize_verdicts([Claim("", "", "", "", v) for v in (AGREES, DISAGREES, AGREES)])
    'our results agree with 2, and disagree with 1'
    """
    verdicts = [claim.verdict for claim in claims]
    *phrases, last_phrase = (
        phrase.format(verdicts.count(verdict))
        for verdict, phrase in _VERDICT_PHRASES.items()
        if verdict in (AGREES, DISAGREES, *verdicts)
    )
    return f"our results {', '.join(phrases)}, and {last_phrase}"


def add_claims_table(page: Page, caption: str, claims: Sequence[Claim]) -> None:
    rows = pd.DataFrame(claims)[["where", "claim", "published", "ours", "verdict", "reason"]]
    displayed = rows.assign(
        where=rows["where"].str.replace(" ", "\N{NO-BREAK SPACE}"),
        verdict=rows["verdict"].map(_VERDICT_SYMBOLS) + "\N{NO-BREAK SPACE}" + rows["verdict"],
    )
    row_classes = rows["verdict"].str.replace(" ", "-").tolist()
    page.show(caption, displayed.rename(columns=str.capitalize), row_classes)
