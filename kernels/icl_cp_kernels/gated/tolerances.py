"""The limits and tolerances of the set search, which both back ends use."""

PRECISION = 1e-7  # of the margin at an end, and so about that share of the width
# A cell is halved if the margin could reach 0 in it, at this slope or at a little over that of a
# neighbour. Widths and slopes count in steps of the first grid.
LEAST_SLOPE, STEEPER, FINEST = 0.3, 1.3, 1 / 40
MAX_STEPS = 64  # of the root finder, for each end
# False position stalls at a jump, so one step in each period bisects, and so do all late steps.
BISECTION_PERIOD, MAX_SECANT_STEPS = 6, 24
MAX_POINTS = 320  # of one query's grid, with all that the search adds
MAX_PIECES = 4  # of a set: the last one also spans any later ones

# A candidate takes a neighbour's score threshold if its residual is further from that than
# THRESHOLD_RELATIVE_ERROR·|threshold| + THRESHOLD_SAMPLING_ERROR/√n outside, or half that inside.
THRESHOLD_RELATIVE_ERROR, THRESHOLD_SAMPLING_ERROR = 0.25, 6.0
MIN_TAIL_TOKENS = 1.5  # a threshold with no more tokens than this on one side can move fast
LARGE_RESIDUAL = 3.0  # above this, the candidate has not biased the gate in its own favour
RECHECK_DISTANCE = 0.01  # of a cell's width: a point this near to an end is scored exactly
