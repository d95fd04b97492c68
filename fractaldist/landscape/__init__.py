"""Map one realization's loss landscape: its minima, its saddles, and which minima each joins.

`LossSurface` calls the kernels, `perturbations` and `duplicates` generate starting points,
`LandscapeExplorer` runs the searches, and `map_landscape` returns the arrays to store. Outside the
kernels there is only arithmetic that IEEE 754 defines, so a landscape has the same bits on every
CPU.
"""

lazy from fractaldist.landscape.mapping import map_landscape
lazy from fractaldist.landscape.status import ExplorationStatus
lazy from fractaldist.landscape.surface import LossSurface

__all__ = ["ExplorationStatus", "LossSurface", "map_landscape"]
