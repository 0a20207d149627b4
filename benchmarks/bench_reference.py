"""Time the double-word matmul against a plain float64 one, and check entries with fractions.

Exits with 1 if the reference costs more than 25 plain matmuls or gives fewer bits than promised.
"""

import math
import sys
from fractions import Fraction

import numpy as np
import torch
from measuring import seconds

from tensorlens.precision import BITS, DoubleWord
from tensorlens.precision.matmul import matmul

N = 1024
ROUNDS = 7
BUDGET = 25


def values(x):
    return [
        Fraction(hi) + Fraction(lo) for hi, lo in zip(x.hi.tolist(), x.lo.tolist(), strict=True)
    ]


def worst_bits(a, b):
    result, worst = matmul(a, b), Fraction(1, 2**200)
    for i in range(0, N, N // 16):
        terms = [p * q for p, q in zip(values(a[i]), values(b[:, i]), strict=True)]
        error = values(result[i, i : i + 1])[0] - sum(terms)
        worst = max(worst, abs(error) / sum(map(abs, terms)))
    return -math.log2(worst)


def main():
    data = np.random.default_rng(0).standard_normal((2, N, N))
    passed = True
    for library, convert in (("numpy", np.asarray), ("torch", torch.from_numpy)):
        floats = [DoubleWord.of(convert(x)) for x in data]
        for operands, (a, b) in (("float64", floats), ("double-word", [x / 3 for x in floats])):
            # Interleaved, and the best of each, so that other load does not tilt the ratio.
            plain = reference = math.inf
            for _ in range(ROUNDS):
                plain = min(plain, *(seconds(lambda p, q: p @ q, a.hi, b.hi) for _ in range(3)))
                reference = min(reference, seconds(matmul, a, b))
            bits = worst_bits(a, b)
            passed &= reference <= BUDGET * plain and bits >= BITS
            print(
                f"{library}, {operands} operands: plain {plain * 1e3:.1f} ms, reference "
                f"{reference * 1e3:.0f} ms, ratio {reference / plain:.1f}, {bits:.1f} bits"
            )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
