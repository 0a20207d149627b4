"""Tables: columns that each have a dtype of their own, with labels for them and for the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


class Labels(ABC):
    """The labels along one axis, in their order. They may repeat."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def text(self, position: int) -> str: ...

    @abstractmethod
    def codes(self, other: Labels) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Number these labels and the other's from 0, with one number for those that are equal."""


@dataclass(frozen=True)
class Table:
    rows: Labels
    names: Labels | None  # None for a single column that stands alone
    columns: list[np.ndarray]  # exact, and masked where a value is missing
    dtypes: list[str]  # as the library names them

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows),) if self.names is None else (len(self.rows), len(self.names))
