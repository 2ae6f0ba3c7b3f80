"""Type aliases."""

import os
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
StrPath = str | os.PathLike[str]
