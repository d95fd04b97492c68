"""Basin hopping for the global minimum, in which each hop descends a few neighbouring units.

A `candidate` is a network whose number of units varies. A `patch` is a subproblem of a few of its
units. `hops` proposes moves by simulated annealing, and descends them on a patch. A `session`
runs `polish` on the lowest candidates, and keeps the best.

Patches need samples of one input, and no fixed weights. `whole_network` serves every other loss.
"""
