"""scikit-learn. It has no arrays of its own, and its calls are checked as wholes."""

from __future__ import annotations

import re

from tensorlens.arrays.backend import Backend

_IMPURE_MODULES = re.compile(r"sklearn\.(_config|callback|.*_plot|.*_export|.*_repr_html).*")
_IMPURE = re.compile(r"(plot|show|fetch|load|dump|clear|get_data_home).*")


class SklearnBackend(Backend):
    is_checked_whole = True

    def is_pure(self, module: str, name: str) -> bool:
        return not (_IMPURE_MODULES.fullmatch(module) or _IMPURE.fullmatch(name))


BACKEND = SklearnBackend()
