"""The decorator that compiles the searches' inner loops.

They allocate nothing, so they run without Numba's reference counting, which would otherwise take
most of their time.
"""

from typing import Any

from hybrid_dcn.base.compiling import compiled

kernel = compiled(_nrt=False, error_model="numpy")
Record = Any  # one element of a structured array
