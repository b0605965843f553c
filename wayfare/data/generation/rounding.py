"""Rounds numbers to the precision of generated files."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def round_for_storage(values: ArrayLike, digits: int = 5) -> Any:
    """Round a scalar or array to a float or nested lists. Episodes are validated with these stored values."""
    # Adding zero turns -0.0 into 0.0.
    return (np.round(np.asarray(values, np.float64), digits) + 0.0).tolist()
