# ruff: noqa: E501
"""ONNX Runtime sessions: each node's reference, an audit, and an export against its original."""

import sys

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import tensorlens as tl
from tests.cases.common import normal

pytestmark = pytest.mark.filterwarnings("ignore")


def model_of(nodes, dtype="float32", opset=20, **constants):
    """Each node is (op, inputs, output), and perhaps attributes. The graph goes from x to y."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = helper.make_tensor_value_info("x", kind, None), helper.make_empty_tensor_value_info("y")
    made = [
        helper.make_node(op, ins.split(), [out], **{"name": out, **(more[0] if more else {})})
        for op, ins, out, *more in nodes
    ]
    stored = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(made, "graph", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def runner(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model if isinstance(model, str) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options)
    return lambda x: session.run(None, {"x": x.numpy()})[0]


X, W, V, C = normal(2, 3, 5, 4), normal(2, 3, 2, 2, seed=1), normal(4, seed=2), normal(3, seed=3)
GIVEN = {
    "w": W,
    "v": V,
    "c": C,
    "p": C.abs() + 1,
    "m": normal(4, 4, seed=4),
    "t": W.transpose(0, 1),
}
WIDE = {name: each.double() for name, each in GIVEN.items()}
GIVEN |= {
    "last": torch.tensor([-1]),
    "one": torch.tensor(1),
    "pads": torch.tensor([0, 0, 1, 2] * 2),
}
GIVEN |= {"low": torch.tensor(-0.25), "high": torch.tensor(0.5), "three": torch.tensor(3.0)}
w, v, c, p, m, t = WIDE.values()
# Each operator, its inputs and attributes, and the same in torch's float64. It is given x / 3.
NODES = {
    **{
        op: ("", {}, getattr(torch, op.lower()))
        for op in "Neg Abs Reciprocal Exp Sin Cos Tan Sinh Cosh Tanh Erf Sigmoid Relu".split()
    },
    **{op: ("v", {}, lambda x, op=op: getattr(x, op.lower())(v)) for op in ("Add", "Sub", "Mul", "Div")},
    "Pow": ("three", {}, lambda x: x**3),
    "Max": ("v", {}, lambda x: x.maximum(v)),
    "Sum": ("v v", {}, lambda x: x + v + v),
    "MatMul": ("m", {}, lambda x: x @ m),
    "Einsum": ("m", {"equation": "abcd,ed->abce"}, lambda x: x @ m.T),
    "Softmax": ("", {"axis": 1}, lambda x: x.softmax(1)),
    "LogSoftmax": ("", {}, lambda x: x.log_softmax(-1)),
    "ReduceSum": ("last", {"keepdims": 0}, lambda x: x.sum(-1)),
    "ReduceMean": ("last", {}, lambda x: x.mean(-1, True)),
    "ReduceProd": ("last", {}, lambda x: x.prod(-1, True)),
    "ReduceMax": ("last", {}, lambda x: x.amax(-1, True)),
    "ReduceLogSumExp": ("last", {}, lambda x: x.logsumexp(-1, True)),
    "ReduceL1": ("last", {}, lambda x: x.norm(1, -1, True)),
    "ReduceL2": ("last", {}, lambda x: x.norm(2, -1, True)),
    "ReduceSumSquare": ("last", {}, lambda x: x.square().sum(-1, True)),
    "CumSum": ("one", {}, lambda x: x.cumsum(1)),
    "Conv": ("w", {"pads": [1] * 4, "strides": [2, 1]}, lambda x: F.conv2d(x, w, None, (2, 1), 1)),
    "ConvTranspose": ("t", {"strides": [2, 2]}, lambda x: F.conv_transpose2d(x, t, None, 2)),
    "LayerNormalization": ("v v", {"epsilon": 0.25}, lambda x: F.layer_norm(x, [4], v, v, 0.25)),
    "BatchNormalization": ("c c c p", {"epsilon": 0.25}, lambda x: F.batch_norm(x, c, p, c, c, eps=0.25)),
    "InstanceNormalization": ("c p", {"epsilon": 0.25}, lambda x: F.instance_norm(x, None, None, c, p, eps=0.25)),
    "RMSNormalization": ("v", {"epsilon": 0.25}, lambda x: F.rms_norm(x, [4], v, 0.25)),
    "AveragePool": ("", {"kernel_shape": [3, 3]}, lambda x: F.avg_pool2d(x, 3, 1)),
    "GlobalAveragePool": ("", {}, lambda x: x.mean((2, 3), True)),
    "MaxPool": ("", {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}, lambda x: F.max_pool2d(x, 3, 2, 1)),
    "Clip": ("low high", {}, lambda x: x.clamp(-0.25, 0.5)),
    "Pad": ("pads", {}, lambda x: F.pad(x, (2, 2, 1, 1))),
    "Gelu": ("", {}, F.gelu),
    "Gelu tanh": ("", {"approximate": "tanh"}, lambda x: F.gelu(x, approximate="tanh")),
    "LeakyRelu": ("", {"alpha": 0.375}, lambda x: F.leaky_relu(x, 0.375)),
    "PRelu": ("v", {}, lambda x: torch.where(x > 0, x, x * v)),
    "Elu": ("", {"alpha": 0.375}, lambda x: F.elu(x, 0.375)),
    "HardSigmoid": ("", {"alpha": 0.375}, lambda x: (0.375 * x + 0.5).clamp(0, 1)),
    "HardSwish": ("", {}, F.hardswish),
    "Softplus": ("", {}, F.softplus),
    "Transpose": ("", {"perm": [3, 1, 0, 2]}, lambda x: x.permute(3, 1, 0, 2)),
    "Gather": ("one", {"axis": 2}, lambda x: x[:, :, 1]),
    "Trilu": ("", {}, torch.triu),
    "Cast": ("", {"to": TensorProto.FLOAT}, lambda x: x),
}  # fmt: skip


def one_node(name, dtype="float32", opset=20):
    inputs, attributes, _ = NODES[name]
    used = {k: GIVEN[k].numpy() for k in [*inputs.split(), "three"]}
    used = {k: x.astype(dtype) if x.dtype.kind == "f" else x for k, x in used.items()}
    nodes = [("Div", "x three", "third"), (name.split()[0], f"third {inputs}", "y", attributes)]
    return runner(model_of(nodes, dtype, 23 if name.startswith("RMS") else opset, **used))


@pytest.mark.parametrize("name", NODES)
def test_the_reference_of_a_node_is_as_good_as_float64(name):
    run = one_node(name)
    audit = tl.audit(run, X)
    assert (audit.verdict, audit.unchecked) == ("rounding", []), audit.summary
    assert np.array_equal(audit.value, run(X))
    np.testing.assert_allclose(audit.reference, NODES[name][2](X.double() / 3), 1e-12, 1e-14)


def test_a_gemm_with_all_its_options_and_a_choice_after_it():
    nodes = [
        ("Flatten", "x", "rows", {"axis": 3}),
        ("Gemm", "rows m v", "z", {"alpha": 0.375, "beta": 3.0, "transB": 1}),
        ("Greater", "z v", "is_high"),
        ("Where", "is_high z v", "y"),
    ]
    audit = tl.audit(runner(model_of(nodes, m=GIVEN["m"], v=V)), X)
    z = 0.375 * X.double().view(-1, 4) @ m.T + 3 * v
    np.testing.assert_allclose(audit.reference, z.maximum(v), 1e-12)


def test_an_old_softmax_takes_all_the_axes_from_its_own():
    audit = tl.audit(one_node("Softmax", opset=11), X)
    expected = (X.double() / 3).flatten(1).softmax(1).view_as(X)
    np.testing.assert_allclose(audit.reference, expected, 1e-12)


@pytest.mark.parametrize("name", ["Exp", "MatMul", "Softmax", "ReduceMean", "Transpose"])
def test_a_graph_in_float64_has_a_finer_reference(name):
    audit = tl.audit(one_node(name, "float64"), X.double())
    assert (audit.verdict, audit.reference_bits) == ("rounding", 100), audit.summary


VARIANCE = [
    ("Mul", "x x", "squares"),
    ("ReduceMean", "squares", "mean_square"),
    ("ReduceMean", "x", "mean"),
    ("Mul", "mean mean", "squared_mean"),
    ("Sub", "mean_square squared_mean", "y", {"name": "difference"}),
]


@pytest.mark.parametrize("from_file", [False, True])
def test_an_audit_names_the_node_that_loses_the_digits(from_file, tmp_path):
    model, x = model_of(VARIANCE), 1e4 + normal(1000)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    audit = tl.audit(runner(str(tmp_path / "m.onnx") if from_file else model), x)
    assert (audit.verdict, audit.culprit.module) == ("unstable", "difference")
    assert audit.reference.item() == pytest.approx(x.double().var(unbiased=False).item(), rel=1e-6)


def test_a_node_without_a_reference_is_unchecked():
    audit = tl.audit(runner(model_of([("Selu", "x", "y")])), X)
    assert audit.verdict == "undecided" and "no reference for Selu" in audit.summary


def test_a_branch_that_reads_its_surroundings_is_unchecked():
    body = helper.make_graph(
        [helper.make_node("Exp", ["x"], ["z"])],
        "body",
        [],
        [helper.make_tensor_value_info("z", 1, None)],
    )
    nodes = [("If", "flag", "y", {"then_branch": body, "else_branch": body})]
    assert tl.audit(runner(model_of(nodes, flag=True)), X).verdict == "undecided"


def test_a_graph_that_draws_is_run_once_and_is_undecided():
    nodes = [("RandomNormalLike", "x", "noise"), ("Add", "x noise", "y")]
    audit = tl.audit(runner(model_of(nodes)), X)
    assert audit.verdict == "undecided" and "draws random numbers" in audit.summary


def test_without_the_onnx_package_the_audit_says_so(monkeypatch):
    run = one_node("Exp")
    monkeypatch.setitem(sys.modules, "tensorlens.backends.onnxruntime.graphs", None)
    audit = tl.audit(run, X)
    assert audit.verdict == "undecided" and "needs the onnx package" in audit.summary


def test_an_audit_beside_tracking_and_tracking_alone_give_the_result():
    run = one_node("Gelu")
    assert np.array_equal(tl.track(run)(X), run(X))
    assert tl.audit(tl.track(run), X).verdict == "rounding"


def network(eps=1e-5):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4, eps), nn.GELU())
    return nn.Sequential(nn.Linear(4, 4), nn.GELU(), block, nn.Linear(4, 2)).eval()


def exported(net, path, opset):
    torch.onnx.export(net, (X,), path, input_names=["x"], opset_version=opset, dynamo=False)
    return runner(str(path))


@pytest.mark.parametrize("opset", [14, 20])  # the older one spells out the norm and the activation
def test_an_export_agrees_with_its_original_layer_by_layer(opset, tmp_path):
    runs = tl.compare_runs(network(), exported(network(), tmp_path / "m.onnx", opset), X)
    assert (runs.verdict, runs.first_divergence) == ("rounding", None), runs.summary
    pairs = [(x.name_a, x.name_b.split("/")[-2]) for x in runs.layers if x.name_a and x.name_b]
    assert pairs == [(name, name) for name in ("0", "1", "2.0", "2.1", "2.2", "3")]


@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("eps", [1e-2, 1.05e-5])
def test_a_changed_epsilon_is_found_at_its_node(opset, eps, tmp_path):
    runs = tl.compare_runs(network(), exported(network(eps), tmp_path / "m.onnx", opset), X)
    assert (runs.verdict, runs.first_divergence.name_a) == ("different", "2.1"), runs.summary
    assert "(node /2/2.1/" in runs.summary and str(eps) in runs.summary


def test_the_constants_of_another_spelling_are_no_other_setting(tmp_path):
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Upsample(scale_factor=2, mode="bilinear")).eval()
    runs = tl.compare_runs(net, exported(net, tmp_path / "m.onnx", 17), X)
    assert runs.ok and "is given" not in runs.summary


def test_a_transposed_weight_is_found_in_an_export(tmp_path):
    port = network()
    port[2][0].weight.data = port[2][0].weight.data.T.contiguous()
    runs = tl.compare_runs(network(), exported(port, tmp_path / "m.onnx", 17), X)
    assert runs.first_divergence.name_a == "2.0" and "transposed" in runs.summary


def test_a_folded_batch_norm_agrees_and_training_mode_is_named(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU())
    net(X * 2 + 1)
    run = exported(net.eval(), tmp_path / "m.onnx", 17)
    assert tl.compare_runs(net, run, X).verdict == "rounding"
    runs = tl.compare_runs(net.train(), run, X)
    assert runs.verdict == "different" and "a is in training mode" in runs.summary, runs.summary


def test_a_graph_without_modules_is_paired_by_its_values():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.LayerNorm(4), nn.Linear(4, 2))
    held = {f"p{name}": x.numpy().T for name, x in net.state_dict().items()}
    nodes = [
        ("MatMul", "x p0.weight", "product"),
        ("Add", "product p0.bias", "first"),
        ("Sigmoid", "first", "gate"),
        ("Mul", "first gate", "active"),
        ("LayerNormalization", "active p2.weight p2.bias", "norm", {"epsilon": 1e-3}),
        ("MatMul", "norm p3.weight", "head"),
        ("Add", "head p3.bias", "y"),
    ]
    runs = tl.compare_runs(net, runner(model_of(nodes, **held)), X)
    assert (runs.first_divergence.name_a, runs.first_divergence.name_b) == ("2", "norm")
