"""The number of interleaved passes of a 2-D acquisition, from the acquisition times of its slices."""

from collections.abc import Sequence

import numpy as np

_MAX_PASS_COUNT = 4


def count_passes(times_seconds: Sequence[float]) -> int:
    """Return the number of passes, 2 to 4, that `times_seconds` show, or 0. The times are in the slices' spatial order.

    With n passes, every nth slice belongs to one, and the interval between two passes exceeds the spread within each.
    """
    times = np.asarray(times_seconds, float)
    for pass_count in range(min(_MAX_PASS_COUNT, len(times) // 2), 1, -1):
        passes = [times[first::pass_count] for first in range(pass_count)]
        starts, ends = np.transpose(sorted((pass_times.min(), pass_times.max()) for pass_times in passes))
        if (starts[1:] - ends[:-1]).min() > (ends - starts).max():
            return pass_count
    return 0
