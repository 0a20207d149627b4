"""Where an equation comes from: the user's line, and whether it is part of a derivative."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tensorlens.backends.jax import private
from tensorlens.operations.calls import Site
from tensorlens.tracing.sites import NOWHERE, Author, author_of, installed_package

_BLAMED = (Author.USER, Author.THIRD_PARTY)
# What the user calls to convert. Any other function does so by JAX's rules of promotion.
_CONVERSIONS = frozenset({"astype", "_astype", "asarray", "array", "convert_element_type", "cast"})


@dataclass
class Place:
    site: Site = NOWHERE
    frames: private.Frames = field(default_factory=list)  # inside its own jaxpr
    scopes: tuple[str, ...] = ()  # of that jaxpr too
    transforms: frozenset[str] = frozenset()
    at: int | None = None  # which of the frames is the user's, if any is
    outer: Place | None = None

    @classmethod
    def here(cls) -> Place:
        return cls()._with(private.current_source(), whole=True, number=0)

    def of(self, equation: Any, number: int) -> Place:
        """A library's jaxpr is traced once for all its callers, so it has its caller's line."""
        return self._with(equation.source_info, whole=False, number=number)

    def inside(self) -> Place:
        """The place of what a jaxpr does in no equation, such as to return a literal."""
        return Place(self.site, transforms=self.transforms, outer=self)

    def _with(self, source: Any, whole: bool, number: int) -> Place:
        frames = private.frames_of(source, whole)
        at = next((k for k, x in enumerate(frames) if author_of(x[0].co_filename) in _BLAMED), None)
        if not whole and self._is_linearized and private.is_linearizing(frames[:at]):
            frames, at = [], None  # JAX has cached this derivative, with its first caller's frames
        file, line, instruction = self.site.file, self.site.line, self.site.instruction
        if at is not None:
            code, instruction = frames[at]
            file, line = code.co_filename, private.line_of(code, instruction)
        transforms = self.transforms | private.transforms_of(source)
        site = Site(file, line, hash((instruction, number)))
        return Place(site, frames, tuple(private.scopes_of(source)), transforms, at, self)

    @cached_property
    def _is_linearized(self) -> bool:
        if self.at is None and self.outer is not None and self.outer._is_linearized:
            return True
        return private.is_linearizing(self.frames[: self.at])

    @property
    def is_backward(self) -> bool:
        return "transpose" in self.transforms

    @cached_property
    def is_in_optimizer(self) -> bool:
        """optax has losses too, which are differentiated, and lie in a folder of their own."""
        files = [code.co_filename for code, _ in self.frames[: self.at]]
        is_here = any(installed_package(x) == "optax" and "losses" not in x for x in files)
        is_outside = self.at is None and self.outer is not None and self.outer.is_in_optimizer
        return (is_here or is_outside) and "jvp" not in self.transforms

    @cached_property
    def is_in_batch_norm(self) -> bool:
        return any(code.co_qualname.startswith("BatchNorm") for code, _ in self.frames[: self.at])

    @cached_property
    def converts_on_request(self) -> bool:
        if self.at is None:
            return self.outer is not None and self.outer.converts_on_request
        called = [code for code, _ in self.frames[: self.at]][-3:]
        return any(x.co_name in _CONVERSIONS or "ScalarMeta" in x.co_qualname for x in called)
