"""Finish and certify, in double-double arithmetic, the minima that float64 cannot resolve.

Large networks have units with nearly equal hidden weights and large output weights a of opposite
signs. The loss is almost constant along the valley on which a × separation is constant, and its
minimum is usually where |a| reaches the bound. The curvature along that valley and the multiplier
of that bound are both below the rounding errors of float64.

`activations` and `expansion` compute the loss and its derivatives, `elimination` solves for a
Newton step, `descent` takes those steps, and `certificate` tests the result. `session` selects the
end points that need them. A step takes milliseconds, so the last three are plain Python, with only
elementwise NumPy arithmetic and exact sums. The kernels compile when a session first needs them.
"""
