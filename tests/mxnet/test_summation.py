import mxnet as mx
import pytest

import tensorlens as tl
from tests.summing import normal, replayed


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_its_sum_is_compensated(dtype):
    found = tl.summation_order(lambda x: x.sum(0), mx.nd.array(normal(20, 3), dtype=dtype))
    assert not found.exact and found.summary.startswith("A compensated sum.")


def test_a_product_of_a_slice_replays():
    def product(a, b):
        return mx.nd.dot(a[1:], b, transpose_b=True)

    a, b = normal(4, 21), normal(5, 21)
    args = mx.nd.array(a), mx.nd.array(b)
    found = tl.summation_order(product, *args)
    assert found.exact
    assert replayed(found.order_at((1, 2)), "float32", a[2], b[2]) == product(*args).asnumpy()[1, 2]


def test_a_dense_layer_adds_its_flattened_input_and_its_bias():
    layer, x = mx.gluon.nn.Dense(3, bias_initializer="normal"), normal(2, 4, 5)
    layer.initialize()
    real, found = layer(mx.nd.array(x)).asnumpy(), tl.summation_order(layer, mx.nd.array(x))
    weight, bias = layer.weight.data().asnumpy(), layer.bias.data().asnumpy()
    assert found.exact
    assert replayed(found.order_at((1, 2)), "float32", x[1], weight[2], bias[2]) == real[1, 2]
