"""Given balls, every call of the sweep refuses or agrees with the library.

A ball's `hi` holds no values, so a signature that looked at it would be silently wrong.
"""

import contextlib

import numpy as np
import pytest
import torch
from flint import ctx

from tensorlens.backends.numpy import references as for_numpy
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.backends.torch import references as for_torch
from tensorlens.core.faults import Unsupported
from tensorlens.precision.balls import Balls, Evaluation, as_balls
from tests.backends import numpy_calls, torch_calls
from tests.backends.calls import leaves, map_leaves
from tests.backends.test_numpy_references import function
from tests.backends.torch_calls import overload_for

pytestmark = pytest.mark.filterwarnings("ignore")

# These must get as far as values. The others may refuse.
REACHED = """nansum nanmean average trace ptp dot inner vdot outer tensordot einsum convolve
correlate linalg.solve linalg.inv cumsum remainder fmod addcmul lerp silu gelu gelu_backward
mse_loss softplus nll_loss threshold_backward leaky_relu_backward
tanh_backward sigmoid_backward softplus_backward _softmax_backward_data _log_softmax_backward_data
nll_loss_forward nll_loss_backward native_layer_norm native_layer_norm_backward convolution
convolution_backward index_add scatter_add binary_cross_entropy binary_cross_entropy_backward
embedding_dense_backward scaled_dot_product_attention""".split()


def in_balls(x):
    if torch.is_tensor(x) and x.dtype == torch.float64:
        return as_balls(x.detach().clone()).map(torch.as_tensor)
    return as_balls(x) if getattr(x, "dtype", None) is np.dtype(float) else x


def compare(redo, plain, args, kwargs):
    """Return how many values were compared."""
    found = []
    with contextlib.suppress(Unsupported, TypeError, ValueError, RuntimeError):
        found = leaves(redo(*map_leaves(in_balls, (args, kwargs))))
    copies = map_leaves(lambda x: x.clone() if torch.is_tensor(x) else x, args)
    count = 0
    for array, want in zip(found, leaves(plain(*copies, **kwargs)), strict=False):
        if isinstance(array, Balls) and array.index.size == np.size(want := np.asarray(want)) > 0:
            plan = Evaluation.of(array, np.arange(want.size), 10**7)
            with ctx.workprec(192):
                balls = plan.results(plan.run())
            known = np.array([not x.is_nan() and x.rad() < 1e-9 for x in balls])
            got = np.array([float(x.mid()) for x in balls])
            closeness = 1e-6 if want.dtype == "float32" else 1e-10
            np.testing.assert_allclose(got[known], want.ravel()[known], closeness, 1e-12)
            count += known.sum()
    return count


@pytest.mark.parametrize("name", numpy_calls.CALLS)
def test_numpy(name):
    def redo(args, kwargs):
        return for_numpy.redo(OPERATORS.get(name), function(name), args, kwargs)

    counts = [compare(redo, function(name), *each) for each in numpy_calls.CALLS[name]]
    assert any(counts) or name not in REACHED


@pytest.mark.parametrize("name", torch_calls.CALLS)
def test_torch(name):
    counts = []
    for args, kwargs in torch_calls.CALLS[name]:
        func = overload_for(name, args, kwargs)
        counts.append(compare(lambda *x, f=func: for_torch.redo(f, *x), func, args, kwargs))
    assert any(counts) or name not in REACHED
