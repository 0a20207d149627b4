"""float4, which files pack two to a byte with the first value in the low half."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import FileError
from tensorlens.files.mapping import CHUNK, spooled


def unpacked(packed: NDArray[np.uint8], shape: tuple[int, ...]) -> np.ndarray:
    if (dtype := numpy_dtype("float4_e2m1fn")) is None:
        raise FileError("it holds float4, which needs ml_dtypes 0.5 or later")
    flat = packed.reshape(-1)
    pieces = (flat[at : at + CHUNK] for at in range(0, len(flat), CHUNK))
    chunks = (np.stack([piece & 15, piece >> 4], axis=1).tobytes() for piece in pieces)
    # Each mapping holds a file open, and a checkpoint may have thousands of small tensors.
    data = spooled(chunks, 2 * len(flat)) if len(flat) > CHUNK else b"".join(chunks)
    return np.ndarray(shape, dtype, data)
