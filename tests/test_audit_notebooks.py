"""The notebooks on audits and on ports, each run from top to bottom in a kernel of its own."""

from tests.notebooks import answers


def test_finding_an_unstable_line():
    _, one_pass, two_pass, logarithm, bfloat16, autocast, _ = answers("unstable.ipynb")
    assert one_pass.startswith("Unstable.") and "`variance = mean_sq - mean * mean`" in one_pass
    assert two_pass.startswith("Rounding.")
    assert "`probabilities = torch.softmax(logits, -1)`, underflows" in logarithm
    assert "`optimizer.step()`, makes updates too small for bfloat16" in bfloat16
    assert autocast.startswith("Rounding.")


def test_checking_a_ported_model():
    _, padded, swapped, right, _ = answers("porting.ipynb")
    assert padded.startswith("Different.") and "layer 4 (SameConv) of a and 4 (Conv2d)" in padded
    assert "layer 0 (SameConv)" in swapped and "The weights differ" in swapped
    assert right.startswith(("Rounding.", "Identical."))


def test_checking_a_port_to_jax_and_an_export_to_onnx():
    _, default, ported, exported, converted = answers("exporting.ipynb")
    assert default.startswith("Different.") and "norm (LayerNorm) of b" in default
    assert ported.startswith("Rounding.") and exported.startswith(("Rounding.", "Identical."))
    assert converted.startswith("Different.") and "/1/Gelu" in converted


def test_a_guard_two_repairs_and_the_order_of_a_sum():
    _, guarded, formula, layers, order = answers("remedies.ipynb")
    assert guarded.startswith("Call 200 has NaN") and "derivative of sqrt" in guarded
    assert formula.startswith("Repaired.") and "conjugate" in formula
    assert "Layers `2` and `3` must run in float32" in layers
    assert "order" in order
