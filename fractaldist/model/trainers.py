"""The trainers, as immutable values with their cost estimates. The algorithms are in `kernels`."""

import contextlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fractaldist import kernels, validation
from fractaldist.errors import InputError
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.model.choice import Choice, parse_choice

MAX_STEPS = 10**12
MAX_HOPS = 10**10
MAX_BATCH_SIZE = 10**6


@dataclass(frozen=True)
class Trainer(Choice, ABC):
    numerics: ClassVar[int]
    """The numerics version, which is incremented whenever a stored result changes in any bit."""

    @abstractmethod
    def make_kernel_options(self) -> Any:
        """The options as the kernels take them. Their type selects the algorithm."""

    @abstractmethod
    def get_budget(self, n: int) -> int:
        """The maximum number of steps of a session with `n` units."""

    @abstractmethod
    def estimate_base_seconds(self, n: int, N: int) -> float:
        """An estimate of one session's CPU time with ``bound=10``, for sizing blocks."""

    def validate_objective(self, activation: str, has_samples: bool) -> None:
        """Raise `InputError` if it cannot minimize the loss on samples, or the population loss."""
        if has_samples and not ACTIVATIONS[activation].is_smooth:
            raise InputError(
                f"trainer {self.label} needs a Hessian, but on samples activation {activation!r} "
                "has none at its kinks: use Adam or Backprop, or the activation 'softplus'"
            )

    def estimate_seconds(self, n: int, N: int, bound: float) -> float:
        """An estimate of one session's CPU time with any `bound`."""
        return self.estimate_base_seconds(n, N)

    def estimate_max_seconds(self, n: int, N: int) -> float:
        """An upper estimate of a session's CPU time: its full budget, with a Hessian per step."""
        return self.get_budget(n) * (1e-6 + 2e-9 * n * (n + 5) * (n + N))


@dataclass(frozen=True, kw_only=True)
class _ConvergingTrainer(Trainer):
    """A trainer that runs until it converges, or until ``max_steps``."""

    max_steps: int | None = None
    steps_per_unit: ClassVar[int]
    bound_cost_exponent: ClassVar[float] = 0.4
    """A session's time grows as this power of the bound."""

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            self._set_fields(
                max_steps=validation.validate_integer("max_steps", self.max_steps, 1, MAX_STEPS)
            )

    def get_budget(self, n: int) -> int:
        return self.max_steps or self.steps_per_unit * n

    def estimate_seconds(self, n: int, N: int, bound: float) -> float:
        return (
            self.estimate_base_seconds(n, N)
            * min(max(bound / 10, 1), 100) ** self.bound_cost_exponent
        )


def _estimate_gradient_seconds(n: int, N: float) -> float:
    return 1e-7 + 1.9e-9 * n * N


def _estimate_hessian_seconds(n: int, N: float) -> float:
    return 3e-7 + 1e-7 * n + 1.7e-9 * n * N + 2.6e-10 * n**2 * N + 1e-9 * n**3


def _estimate_sketched_seconds(n: int, N: int, steps: float, points: float) -> float:
    """The time of `steps` steps on a sketch of `points` points, and of 12 on the samples."""
    return steps * _estimate_hessian_seconds(n, min(points, N)) + 12 * _estimate_hessian_seconds(
        n, N
    )


@dataclass(frozen=True)
class GradientFlow(_ConvergingTrainer):
    """Follow dW/dt = −∇E inside the box, so that basins depend only on the landscape.

    Parameters
    ----------
    tolerance : float, default 0.015
        The maximum local error of a step, as a length in weight space. Early steps, and networks
        of more than five units, use a fraction of it, so the default suits every n up to 16.
    max_steps : int, optional
        The maximum number of steps per session. The default is 20,000n.

    See Also
    --------
    Newton : A faster trainer, whose basins differ.
    """

    kind = "flow"
    numerics = 2
    steps_per_unit = 20_000
    bound_cost_exponent = 0.25
    tolerance: float = 0.015

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            tolerance=validation.validate_interval("tolerance", self.tolerance, 1e-9, 0.1)
        )

    def make_kernel_options(self) -> Any:
        return kernels.FlowOptions(self.tolerance)

    def estimate_base_seconds(self, n: int, N: int) -> float:
        accuracy = 0.015 / self.tolerance * (min(max(n, 5), 16) / 5) ** 4
        return _estimate_sketched_seconds(
            n, N, steps=(90 + 24 * n) * accuracy**0.2, points=70 * accuracy**0.125
        )


@dataclass(frozen=True)
class Newton(_ConvergingTrainer):
    """Take damped Newton steps with the exact Hessian.

    This is the fastest trainer. Its distribution of E matches the flow's, but its basins do not.

    Parameters
    ----------
    max_steps : int, optional
        The maximum number of steps per session. The default is 2,000n.

    See Also
    --------
    GradientFlow : The default trainer, for counting minima.
    Search : Look for the lowest minimum.
    """

    kind = "newton"
    numerics = 3
    steps_per_unit = 2_000
    bound_cost_exponent = 0.2

    def make_kernel_options(self) -> Any:
        return kernels.NewtonOptions(exact=True)

    def estimate_base_seconds(self, n: int, N: int) -> float:
        return _estimate_sketched_seconds(
            n, N, steps=10 + 10.5 * n, points=max(6 * n + 10, N / 128)
        )


@dataclass(frozen=True)
class NaturalGradient(_ConvergingTrainer):
    """Multiply the gradient by the inverse of the damped Fisher matrix.

    Parameters
    ----------
    max_steps : int, optional
        The maximum number of steps per session. The default is 10,000n.

    See Also
    --------
    Newton : The same damping with the exact Hessian.
    """

    kind = "natural"
    numerics = 2
    steps_per_unit = 10_000

    def make_kernel_options(self) -> Any:
        return kernels.NewtonOptions(exact=False)

    def estimate_base_seconds(self, n: int, N: int) -> float:
        return 40 * n**1.4 * _estimate_hessian_seconds(n, N)


@dataclass(frozen=True)
class ConjugateGradient(_ConvergingTrainer):
    """Take Polak–Ribière directions with short line searches, as the thesis does.

    Parameters
    ----------
    max_step : float, default 0.01
        The maximum length of one line search's step, in weight space.
    tolerance : float, default 1e-10
        A line search ends when the predicted relative reduction of E is below this.
    max_steps : int, optional
        The maximum number of line searches per session. The default is 10⁶ n.

    See Also
    --------
    GradientFlow : The path that short steps approximate.
    """

    kind = "cg"
    numerics = 2
    steps_per_unit = 1_000_000
    max_step: float = 0.01
    tolerance: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            max_step=validation.validate_positive("max_step", self.max_step),
            tolerance=validation.validate_interval("tolerance", self.tolerance, 1e-16, 1e-2),
        )

    def make_kernel_options(self) -> Any:
        return kernels.ConjugateGradientOptions(self.max_step, self.tolerance)

    def estimate_base_seconds(self, n: int, N: int) -> float:
        accuracy = max(1, 0.01 / self.max_step)
        search_seconds = _estimate_gradient_seconds(n, min(N, 88 * accuracy**0.125))
        return 1_500 * n**2.2 * accuracy**0.6 * search_seconds + 12 * _estimate_hessian_seconds(
            n, N
        )


@dataclass(frozen=True)
class FixedStepTrainer(Trainer):
    """A first-order trainer, which takes exactly ``steps`` steps and needs no Hessian for them."""

    rate: float
    steps: int

    def __post_init__(self) -> None:
        self._set_fields(
            rate=validation.validate_positive("rate", self.rate),
            steps=validation.validate_integer("steps", self.steps, 0, MAX_STEPS),
        )

    @abstractmethod
    def get_batch_size(self) -> int:
        """The number of samples per step, or 0 for all of them."""

    def validate_objective(self, activation: str, has_samples: bool) -> None:
        if self.get_batch_size() and not has_samples:
            raise InputError(
                f"trainer {self.label} draws minibatches, but the population loss has no samples: "
                "give N, or use the full batch"
            )

    def get_budget(self, n: int) -> int:
        return self.steps

    def estimate_base_seconds(self, n: int, N: int) -> float:
        batch_size = min(max(self.get_batch_size(), 8), N) if self.get_batch_size() else N
        step_seconds = _estimate_gradient_seconds(n, batch_size)
        return self.steps * step_seconds + _estimate_hessian_seconds(n, N)


def _validate_batch_size(value: Any) -> int | None:
    if value is None:
        return None
    return validation.validate_integer("batch_size", value, 1, MAX_BATCH_SIZE)


def _validate_decay_factor(field: str, value: Any) -> float:
    with contextlib.suppress(InputError):
        if (factor := validation.validate_interval(field, value, 0, 1)) < 1:
            return factor
    raise InputError(f"{field} is {value!r}: give a number that is at least 0 and below 1")


@dataclass(frozen=True)
class Backprop(FixedStepTrainer):
    """Take exactly ``steps`` steps of gradient descent, W ← W − rate · ∇E, clipped to the box.

    A session ends as ``DIVERGED`` if its loss ends above twice both its initial value and the mean
    square of the samples.

    Parameters
    ----------
    rate : float
        The learning rate.
    steps : int
        The number of steps.
    incremental : bool, default False
        Whether a step uses one sample. It is ``batch_size=1`` with another random order.
    batch_size : int, optional
        The number of samples per step. Each epoch splits a new random permutation of the samples
        into batches, of which the last may be smaller. By default a step uses all samples.
    momentum : float, default 0
        The factor μ in V ← μ V + ∇E and W ← W − rate · V, as in PyTorch. It must be below 1.

    See Also
    --------
    Adam : Adapt the step of each weight.
    GradientFlow : The limit of a small rate.
    """

    kind = "backprop"
    numerics = 3
    incremental: bool = False
    batch_size: int | None = None
    momentum: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            incremental=validation.validate_boolean("incremental", self.incremental),
            batch_size=_validate_batch_size(self.batch_size),
            momentum=_validate_decay_factor("momentum", self.momentum),
        )
        if self.incremental and self.batch_size:
            raise InputError("incremental and batch_size are both given: keep one of them")

    def to_spec(self) -> dict[str, Any]:
        # Segment paths hash the spec, and released stores have specs without these two options.
        spec = super().to_spec()
        return {k: v for k, v in spec.items() if v or k not in ("batch_size", "momentum")}

    def get_batch_size(self) -> int:
        return 1 if self.incremental else self.batch_size or 0

    def make_kernel_options(self) -> Any:
        return kernels.BackpropOptions(
            self.rate, self.incremental, self.get_batch_size(), self.momentum
        )


@dataclass(frozen=True)
class Adam(FixedStepTrainer):
    """Take exactly ``steps`` steps of Adam, with ε = 1e-8, clipped to the box.

    Weight decay is a term of the loss, and is not decoupled as in AdamW. A session ends as
    ``DIVERGED`` under the same rule as for `Backprop`.

    Parameters
    ----------
    rate : float
        The learning rate.
    steps : int
        The number of steps.
    batch_size : int, optional
        The number of samples per step, drawn as for `Backprop`. By default a step uses all samples.
    betas : pair of float, default (0.9, 0.999)
        The decay factors of the moving averages of the gradient and of its square, each below 1.

    See Also
    --------
    Backprop : Gradient descent, with optional momentum.
    Newton : Converge to a certified minimum.

    References
    ----------
    D. P. Kingma and J. Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
    """

    kind = "adam"
    numerics = 1
    batch_size: int | None = None
    betas: tuple[float, float] = (0.9, 0.999)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.betas, tuple | list) and len(self.betas) == 2):
            raise InputError(f"betas is {self.betas!r}: give two numbers, such as (0.9, 0.999)")
        self._set_fields(
            batch_size=_validate_batch_size(self.batch_size),
            betas=tuple(_validate_decay_factor(f"betas[{i}]", b) for i, b in enumerate(self.betas)),
        )

    def to_spec(self) -> dict[str, Any]:
        return super().to_spec() | {"betas": list(self.betas)}  # equal to its JSON round trip

    def get_batch_size(self) -> int:
        return self.batch_size or 0

    def make_kernel_options(self) -> Any:
        return kernels.AdamOptions(self.rate, self.get_batch_size(), *self.betas)


@dataclass(frozen=True)
class Search(Trainer):
    """Look for the lowest minimum in the box, and not only for the one nearest to the start.

    A session grows a network unit by unit, hops between minima by moving units, and ends at the
    lowest converged point that it visited. That need not be the global minimum. Sessions are
    independent searches, so run several, and let `analysis.best` count how many agree.

    With several inputs, with fixed weights or on the population loss, a session instead starts from
    the whole network, and a hop costs about 25 `Newton` steps on all weights and samples.

    Parameters
    ----------
    hops : int, optional
        The number of hops, whose cost hardly depends on n or N. 0 only grows the network.
        The default is n³, but at least 200n and at most 1,000n. Up to n = 5, where a session
        can be expected to find the global minimum, 32n³ replaces n³.
    max_steps : int, optional
        The maximum number of steps of each final `Newton` descent. The default is 2,000n.

    See Also
    --------
    Newton : Descend to the minimum that the start leads to.
    analysis.best : Select each realization's lowest session.
    """

    kind = "search"
    numerics = 2
    hops: int | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.hops is not None:
            self._set_fields(hops=validation.validate_integer("hops", self.hops, 0, MAX_HOPS))
        if self.max_steps is not None:
            self._set_fields(
                max_steps=validation.validate_integer("max_steps", self.max_steps, 1, MAX_STEPS)
            )

    def make_kernel_options(self) -> Any:
        return kernels.SearchOptions(self.max_steps)

    def get_budget(self, n: int) -> int:
        hops_per_unit = 32 * n * n if n <= 5 else n * n
        hops = n * min(max(200, hops_per_unit), 1000) if self.hops is None else self.hops
        return n + hops  # growing takes a step for each unit

    def estimate_base_seconds(self, n: int, N: int) -> float:
        hop_seconds = 25 * _estimate_hessian_seconds(min(n, 10), min(N, 96)) + 1e-8 * N
        return self.get_budget(n) * hop_seconds + Newton().estimate_base_seconds(n, N)

    def estimate_whole_network_seconds(self, n: int, N: int) -> float:
        # Where there are no patches, every hop descends in all the weights.
        return 25 * self.get_budget(n) * _estimate_hessian_seconds(n, N)

    def estimate_max_seconds(self, n: int, N: int) -> float:
        return math.inf  # the budget counts hops, and omits the Newton descents


TRAINERS: tuple[type[Trainer], ...] = (
    GradientFlow,
    Newton,
    ConjugateGradient,
    Backprop,
    Adam,
    NaturalGradient,
    Search,
)


def parse_trainer(value: Any) -> Trainer:
    """Parse a trainer from an instance, its name or its spec.

    >>> parse_trainer({"kind": "cg", "max_step": 0.002}).label
    'cg(max_step=0.002)'
    """
    return parse_choice("trainer", value, TRAINERS)
