"""The protocol between tensorlens and an array library. `backends/<library>/` implements it.

Every method has a default, so a backend offers only as much as it can.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorlens.arrays.base import Array, Block, Description
from tensorlens.arrays.memory import Location
from tensorlens.arrays.tables import Table
from tensorlens.arrays.values import Value
from tensorlens.core.trees import Items
from tensorlens.operations.calls import Call, LayerCall
from tensorlens.operations.entry import UNKNOWN, Operation
from tensorlens.operations.operators import ArgumentKey, Operators
from tensorlens.operations.plans import Watcher


class Dialect(NamedTuple):
    """How the stable forms of `analysis/forms/table.py` are written with a library."""

    modules: Mapping[str, str]  # by their usual aliases. The first has the functions not listed
    spellings: Mapping[str, str]  # a call in the table -> the library's own


class Backend:
    """A library's arrays and models. It is asked about any object, and runs none of its code."""

    # Installed packages whose frames are the library's own, and so are never blamed.
    packages: tuple[str, ...] = ()
    # Environment variables that change results. Others may hold secrets, so none goes by pattern.
    variables: tuple[str, ...] = ()
    # What it calls a kind of layer -> the usual name, both without digits, case or a trailing "d".
    layer_names: Mapping[str, str] = {}
    runs_programs = False  # on other libraries' arrays, so it is watched though it has none
    is_checked_whole = False  # its calls cannot be watched, so the pure ones are made again
    marks_missing_values = False  # with NaN, which is then no fault of its calls
    dialect: Dialect | None = None  # what it adds to numpy's
    array_type: type | None = None  # of the arrays that `locate` and the engine take

    def adapt(self, x: object) -> Array | None:
        """Return x's adapter, if it is one of the library's arrays."""
        return None

    def convert(self, x: object) -> Array | None:
        """Return x as an array, if that needs a copy and more care than `np.asarray` takes."""
        return None

    def table(self, x: object) -> Table | None:
        """Return x's columns and labels, if it is compared by them."""
        return None

    def buffers(self, x: object) -> list[tuple[str, np.ndarray]] | None:
        """Return the memory behind what `convert` takes, by part. An empty list: it is hidden."""
        return None

    def locate(self, array: Block, /) -> Location | None:
        """Return None for an array that is not strided over one buffer."""
        return None

    def members(self, x: object) -> Items | None:
        """Return what x holds by name, if it is one of the library's models."""
        return None

    def gradient(self, x: object) -> object:
        """Return the gradient that is stored on x, if x is one of the library's arrays."""
        return None

    def optimizer_state(self, x: object) -> Items | None:
        """Return each weight with the dict of its state, if x is one of its optimizers."""
        return None

    def outline(self, x: object) -> Description | None:
        """Describe a table or a column that `convert` takes, without converting it."""
        return None

    def labelled_columns(self, x: object) -> Items | None:
        """Return a table's columns by their labels, each as the library gives it."""
        return None

    def contents(self, x: object) -> Items | None:
        """The same for a group in a store, where listing reads from the store."""
        return None

    def describe_layer(self, layer: object) -> LayerCall | None:
        """Describe a layer of this library that another library's watcher has heard."""
        return None

    def layer_class(self, library: str) -> type | None:
        """Return the class whose `__call__` that library's watcher must hear, for those layers."""
        return None

    def printout(self, values: np.ndarray) -> str | None:
        """Return how the library would print these values."""
        return None

    def settings(self) -> dict[str, str]:
        """Return what changes the library's digits, by label."""
        return {}

    def is_pure(self, module: str, name: str) -> bool:
        """Whether a function, a method or a class changes nothing but what it is given."""
        return False

    def iterates(self, module: str) -> bool:
        """Whether its functions stop at a tolerance, and so anywhere near the answer."""
        return False

    def operation_of(self, module: str, name: str) -> Operation:
        """Say what is known of a function from outside: that it jumps, or gives a spectrum."""
        return UNKNOWN

    def matrix_of(self, run: partial[Any]) -> object:
        """Return the argument whose condition number is that of the call's problem."""
        return None

    def require_pure_arguments(self, run: partial[Any]) -> None:
        """Raise `Unsupported` if they make a pure call do something else."""

    def parts(self, x: object) -> Items | None:
        """Return what an object stores, without a copy, unless its attributes show that."""
        return None

    def columns(self, x: object) -> list[tuple[str, np.ndarray]] | None:
        """Return, by name, the stored arrays that are x's values to a user."""
        return None

    def python_source(self, func: object) -> FunctionType | None:
        """Return the function from which this one was compiled."""
        return None

    def recompiled(self, func: object) -> Callable[..., Any]:
        """Return a copy of a compiled function, which takes any dtype."""
        raise NotImplementedError

    def is_compiling(self) -> bool:
        """Whether the library's compiler is tracing the caller, and should not see a watcher."""
        return False

    def engine(self) -> Engine | None:
        """Load the rest, if the library's operations can be watched."""
        return None


class Intent(Enum):
    """What the user asks of the dtype by calling a function."""

    CONVERT = auto()
    DEFAULT = auto()  # a constructor that has a default dtype
    INHERIT = auto()  # one that takes another array's


class Rerun(NamedTuple):
    """A call to run again, with twins in place of its arrays."""

    call: Call
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any  # of the real call
    in_double_words: bool  # the floats are `DoubleWord`s, and not float64
    takes_floats: bool
    gives_floats: bool
    on_host: bool


class SavedState(NamedTuple):
    has_changed: Callable[[], bool]
    restore: Callable[[], object]
    new_values: Callable[[], list[Any]] = list  # of variables, attributes and a dict's items
    old_values: Callable[[], list[Any]] = list  # one for each of those; or the copy of an array


class Update(NamedTuple):
    """A step that an optimizer is about to take."""

    optimizer: object
    weights: list[Block]  # those that have a gradient
    gradients: list[Block]  # none, if the step works them out or checks them itself
    # Up to this length of the gradients, the step is known to stay in range. 0 if it is not known.
    safe_length: float


class TrainingListener(Protocol):
    """Hears of a library's backward passes and optimizers, on one thread."""

    def differentiates(self, losses: list[Block]) -> None: ...

    def scales(self, losses: list[Block]) -> None: ...

    def before(self, update: Update) -> bool:
        """Return False to have the step change nothing."""

    def after(self, optimizer: object) -> None: ...


class Trainer(Protocol):
    """A library whose arrays hold gradients, and whose optimizers write to them."""

    def hearing(self, listener: TrainingListener) -> AbstractContextManager[object]: ...

    def is_optimizer(self, x: object) -> bool: ...

    def has_gradient(self, x: object) -> bool:
        """Whether this is an array in which a backward pass would store a gradient."""

    def written_by(self, optimizer: Any) -> list[Block]:
        """Return its weights, and the arrays of its state."""

    def tables(self, optimizer: Any) -> list[dict[Any, Any]]:
        """Return the dicts in which it keeps that state."""

    def length(self, gradients: Sequence[Block], others: Sequence[Block]) -> float:
        """Return the largest norm of a gradient, which is not finite if that of another isn't."""

    def version(self, array: Block) -> object:
        """Return something that is equal only for the same values."""


class Engine:
    """The part of a backend that watches operations, redoes them, and tells how to convert."""

    operators: Operators
    watcher: Callable[..., Watcher]  # given the run's `Tracer`
    model_type: type | tuple[()] = ()  # what `model_conversion` converts
    intents: Mapping[Intent, str] = {}  # patterns for the names of the user's calls
    plumbing: tuple[str, ...] = ()  # modules that run only to get into the hook, or out of it
    dialect: Dialect | None = None

    def decomposes(self, call: Call) -> bool:
        """Whether `redo` can spell out an operator that is in no row, in ball arithmetic too."""
        return False

    def read(self, array: Block, /) -> Value | None:
        """Return None for an array without plain numbers: sparse, quantized, meta, strings."""
        raise NotImplementedError

    def owner_if_dense(self, x: object, /) -> object:
        """Return the owner of a plain host array's buffer, if the array is in C order; or None."""
        return None

    def extent(self, owner: Any, /) -> tuple[int, int]:
        """Return the address and the size of such a buffer, which a step has just written."""
        raise NotImplementedError

    def on_floats(self, func: Any, floats: list[float], rest: Sequence[Any]) -> list[float] | None:
        """Apply a pointwise function, which such an array came from, in float64."""
        return None

    def redo(self, rerun: Rerun) -> Any:
        """Return the results, as arrays of the call's space. `NoRule` asks for float64 instead."""
        raise NotImplementedError

    def repeater(
        self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[], object]:
        """Return what runs a pure call's real kernel, on its device, and gives a host array.

        The arguments have ndarrays for the call's arrays, laid out alike. Each run reads them anew.
        """
        return partial(call.func, *args, **kwargs)

    def called_function(self, operator: str) -> str:
        """Name the function that is under way, if the library runs it as other operators."""
        return ""

    def link_view(self, call: Call, result: object) -> None:
        """Hear of a view, in case its location cannot be read off it."""

    def present(self, twin: Block, like: Block) -> object:
        """Return a twin as an array of this library, where the real one is."""
        return twin

    def copied(
        self, array: Block, memory: np.ndarray | None, offset: int, buffers: dict[object, Block]
    ) -> object:
        """Return a like array over `memory`, which holds its bytes. None: `deepcopy` will do.

        Without `memory`, arrays that are copied together can keep their sharing in `buffers`.
        """
        return None

    def is_trained(self, array: Block) -> bool:
        """Whether this is a model's parameter."""
        return False

    def is_made_under_hook(self, array: Block) -> bool:
        """Whether a watcher would have heard of it, had this thread made the array's memory."""
        return True

    def gradient_of(self, leaf: Block) -> object:
        return leaf.grad

    def random_state(self) -> list[Callable[[], object]]:
        """Return the calls that put the global generators back as they are now."""
        return []

    def saved(self, x: Any) -> SavedState | None:
        """Save one of the library's generators, or an array that can be written to."""
        return None

    def is_generator(self, x: object) -> bool:
        return False

    def slot_of(self, x: object) -> str:
        """If x is a box in which one immutable array replaces another, name that attribute."""
        return ""

    def are_finite(self, arrays: Sequence[Block]) -> bool:
        """Whether these arrays hold no NaN and no infinity. It waits for them once."""
        raise NotImplementedError

    def trainer(self) -> Trainer | None:
        return None

    def widened_layer(
        self, layer: Any, narrow: str, wide: str, narrows_result: bool, callers: Sequence[Any] = ()
    ) -> AbstractContextManager[object] | None:
        """Return a context in which a layer computes in `wide`, from the weights that it has."""
        return None

    def widening_code(self, layers: Mapping[str, bool], narrow: str, wide: str) -> str:
        """Return code that does the same for good, to layers given as expressions."""
        return ""

    def retracing(self, key: int) -> AbstractContextManager[object]:
        """Return a context whose compiled functions share no trace with those outside it."""
        return nullcontext()

    def stored_part(self, call: Call, key: ArgumentKey) -> np.ndarray | None:
        """Return the flat positions of an argument's values that are stored, or None for all."""
        return None

    def fills_nothing(self, call: Call, shape: tuple[int, ...]) -> bool:
        """Whether a call's fill value is nowhere in its result, which has this shape."""
        return False

    def converted(self, array: Block, dtype: str, device: str | None = None) -> Block:
        """Return a copy by the library's own cast, of one of its arrays or of an ndarray."""
        raise NotImplementedError

    def is_dtype(self, value: object) -> bool:
        return False

    def intent(self, name: str) -> Intent | None:
        return next((key for key, names in self.intents.items() if re.fullmatch(names, name)), None)

    def advice(self, words: str, dtypes: Sequence[str]) -> str:
        """Put the usual remedy for a step, whose operands have these dtypes, in its own terms."""
        return words

    def conversion(self, dtype: str | None, device: str | None) -> str:
        """Return the method call that converts an array, such as `.float()`."""
        return f'.astype("{dtype}")' if dtype else ""

    def reassignment(self, name: str, array: Block, method: str) -> str:
        """Return the statement that converts the variable `name`, and keeps it its gradient."""
        return f"{name} = {name}{method}"

    def model_conversion(self, name: str, dtype: str | None, device: str | None) -> str:
        """Return the statement that converts the model called `name`, in place."""
        return name + self.conversion(dtype, device)
