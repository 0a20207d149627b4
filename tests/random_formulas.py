"""Random formulas at random magnitudes, each with its true value from mpmath."""

import itertools
import linecache
import math
import random
from dataclasses import dataclass

import mpmath
import numpy as np
import torch

mp = mpmath.mp.clone()
mp.prec = 5000

FUNCTIONS = "sqrt exp log sin cos tan tanh cosh sinh log1p expm1 arctan abs".split()
CONSTANTS = ["1", "1", "2", "0.5", "3"]
DIGITS = {"float32": 24 * math.log10(2), "float64": 53 * math.log10(2)}
_files = itertools.count()


class _Exactly:
    """mpmath under numpy's names. Where it would take minutes, the formula is of no use."""

    def __getattr__(self, name):
        def function(x):
            if name != "abs" and not 1e-1000 < abs(x) + (x == 0) < (
                1e4 if name in GROWING else 1e400
            ):
                raise OverflowError
            value = abs(x) if name == "abs" else getattr(mp, name.replace("arc", "a"))(x)
            if isinstance(value, mp.mpc):
                raise ValueError
            return value

        return function


GROWING = ("exp", "expm1", "cosh", "sinh", "tanh")


@dataclass(frozen=True)
class Formula:
    lines: tuple  # each assigns one operation to a new name
    x: float
    y: float
    dtype: str

    def source(self, one_line=False):
        if not one_line:
            body = "".join(f"    t{i} = {line}\n" for i, line in enumerate(self.lines))
            return f"def f(x, y):\n{body}    return t{len(self.lines) - 1}\n"
        texts = {}
        for i, line in enumerate(self.lines):
            texts[f"t{i}"] = f"({' '.join(texts.get(word, word) for word in line.split())})"
        return f"def f(x, y):\n    return {texts[f't{i}']}\n"

    def function(self, xp, one_line=False):
        file, source, space = f"<formula {next(_files)}>", self.source(one_line), {"xp": xp}
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)
        exec(compile(source, file, "exec"), space)
        return space["f"]

    def truth(self):
        """None where there is no real value, or none that the dtype could hold."""
        try:
            value = self.function(_Exactly())(mp.mpf(self.x), mp.mpf(self.y))
        except (ZeroDivisionError, OverflowError, ValueError, TypeError):
            return None
        info = np.finfo(self.dtype)
        return value if isinstance(value, mp.mpf) and info.tiny < abs(value) < info.max else None

    def arguments(self, xp, count=1):
        arrays = [np.full(count, each, self.dtype) for each in (self.x, self.y)]
        return [torch.from_numpy(each) for each in arrays] if xp is torch else arrays


def _expression(generator, lines, depth):
    if not depth:
        return generator.choice("xxy")
    pick = generator.random()
    first = _expression(generator, lines, generator.randrange(depth))
    if pick < 0.35:
        line = f"xp.{generator.choice(FUNCTIONS)}( {first} )"
    else:
        other = (
            generator.choice(CONSTANTS) if pick < 0.6 else _expression(generator, lines, depth - 1)
        )
        line = f" {generator.choice('+--*/')} ".join(generator.sample([first, other], 2))
    lines.append(line)
    if generator.random() < 0.3:  # undo the last step, or subtract a near neighbour
        near = generator.choice([first, *[f"t{len(lines) - 1}"] * (pick > 0.9), "1", "x"])
        lines.append(f"t{len(lines) - 1} - {near}")
    return f"t{len(lines) - 1}"


def formulas(seed, count):
    """Yield formulas with their true values."""
    generator = random.Random(seed)
    while count:
        lines, dtype = [], generator.choice(list(DIGITS))
        _expression(generator, lines, generator.randint(2, 5))
        reach = generator.choice([1, 4, 12, 30] + [200] * (dtype == "float64"))
        x, y = (float(np.dtype(dtype).type(10 ** generator.uniform(-reach, reach))) for _ in "xy")
        formula = Formula(tuple(lines), x, y, dtype)
        if len(lines) > 1 and (truth := formula.truth()) is not None:
            count -= 1
            yield formula, truth


def ruined_formulas(seed, count):
    """Yield those that numpy works out with under a third of their digits right."""

    def is_ruined(pair):
        formula, truth = pair
        with np.errstate(all="ignore"):
            value = formula.function(np)(*formula.arguments(np))
        return _digits(value, formula, truth) < DIGITS[formula.dtype] / 3

    return itertools.islice(filter(is_ruined, formulas(seed, -1)), count)


def _digits(values, formula, truth):
    value = float(values[0])
    error = abs(mp.mpf(value) / truth - 1) if math.isfinite(value) else mp.inf
    return float(min(max(-mp.log10(error), 0), DIGITS[formula.dtype]))


def fault_of(audit, formula, truth):
    """Say how an audit of a formula is wrong, or return None."""
    digits, held = _digits(audit.value, formula, truth), DIGITS[formula.dtype]
    if audit.verdict == "undecided":
        return None
    if audit.verdict == "undefined":
        return "undefined, though it has a value"
    if audit.ok and digits < held / 3:
        return f"{audit.verdict} with {digits:.1f} digits"
    if not audit.ok and digits > 2 * held / 3:
        return f"an alarm ({audit.verdict}) with {digits:.1f} digits"
    if abs(audit.correct_digits - digits) > 1:
        return f"it claims {audit.correct_digits:.1f} digits of {digits:.1f}"
    return None
