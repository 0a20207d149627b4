"""The toy device as CUDA and as MPS.

Which operators each has comes from torch's `native_functions.yaml`, and how they are differentiated
from torch's own autograd. The kernels here work out their results with torch's CPU code, in shapes
that follow its meta kernels, and refuse or misread the dtypes that the real ones do.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.resources import files
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from tensorlens.backends.torch import products, spaces, strided
from tensorlens.tracing import sites
from tests import toy_device
from tests.toy_device import Personality, ToyTensor

aten = torch.ops.aten
CUDNN_MODES = ["rnn_relu", "rnn_tanh", "lstm", "gru"]


@contextmanager
def acting_as(personality):
    toy_device.start()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(ToyTensor, "personality", personality))
        capability = mock.patch(
            "torch.cuda.get_device_capability", lambda _: personality.capability
        )
        stack.enter_context(capability)
        # Its routes stand for torch's C++, and are never the line to blame.
        blames = sites._can_be_blamed
        stack.enter_context(
            mock.patch.object(sites, "_can_be_blamed", lambda x: x != __file__ and blames(x))
        )
        library = torch.library.Library("aten", "IMPL")
        stack.callback(library._destroy)
        personality.route(library)
        _forget_devices()
        stack.callback(_forget_devices)
        yield personality


def _forget_devices():
    spaces._spaces.clear()
    strided._has_float64.cache_clear()
    products._has_tf32.cache_clear()


def _named(func, args, kwargs):
    defaults = {each.name: each.default_value for each in func._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _outside_the_dispatcher(work):
    """A new thread has autograd, and no mode."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _gradients(forward, operands, given):
    def work():
        leaves = [x.detach().clone().requires_grad_() for x in operands]
        pairs = [(y, d) for y, d in zip(forward(*leaves), given, strict=False) if d is not None]
        return torch.autograd.grad([y for y, _ in pairs], leaves, [d for _, d in pairs])

    return _outside_the_dispatcher(work)


def _attend(query, key, value, bias=None, *, is_causal, scale, ends_meet=False):
    """In float32 inside, as the fused kernels are. Returns the output and the scores."""
    q, k, v = query.float(), key.float(), value.float()
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if is_causal:
        rows, columns = scores.shape[-2:]
        bias = torch.ones(rows, columns, dtype=torch.bool).tril((columns - rows) * ends_meet)
    if bias is not None:
        scores = scores.where(bias, -math.inf) if bias.dtype == torch.bool else scores + bias
    return (aten._safe_softmax(scores, -1) @ v).to(query.dtype), scores


def _recur(mode, x, state, weights, *, batch_first, batch_sizes=(), **named):
    has_biases = any(each.ndim == 1 for each in weights)
    options = [has_biases, *(named[x] for x in ("num_layers", "dropout", "train", "bidirectional"))]
    layer, state = getattr(torch, mode), state if mode == "lstm" else state[0]
    if batch_sizes:
        return layer(x, torch.tensor(batch_sizes), state, weights, *options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # which has few dtypes
        return layer(x, state, weights, *options, batch_first)


def _recur_back(mode, x, state, weights, given, **named):
    def forward(x, *rest):
        return _recur(mode, x, rest[: len(state)], rest[len(state) :], **named)

    d_x, *rest = _gradients(forward, [x, *state, *weights], given)
    return d_x, rest[: len(state)], rest[len(state) :]


class WithKernels(Personality):
    """A method with an operator's name is its kernel, and takes its arguments by name."""

    capability = (8, 0)

    def run(self, func, args, kwargs):
        kernel = getattr(self, func.overloadpacket.__name__.lstrip("_"), None)
        if kernel is None:
            return func(*args, **kwargs)
        named = _named(func, args, kwargs)
        return kernel(*[named.pop("self")] if "self" in named else [], **named)


def _instead(library, name, route):
    """Take the turn that a composite operator takes on the real device, where `route` has one."""
    packet, _, overload = name.partition(".")
    func = getattr(getattr(aten, packet), overload or "default")

    def kernel(*args, **kwargs):
        found = route(*args, **kwargs)
        composite = torch.DispatchKey.CompositeImplicitAutograd
        return func._op_dk(composite, *args, **kwargs) if found is None else found

    library.impl(name, kernel, "AutogradPrivateUse1")


@cache
def _missing_on_mps():
    import yaml

    source = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(source.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    keys = {x["func"].partition("(")[0]: " ".join(x.get("dispatch", ())) for x in entries}
    for entry in entries:
        if delegate := entry.get("structured_delegate"):
            keys[entry["func"].partition("(")[0]] += f" {keys[delegate]}"
    keys["frexp.Tensor"] = keys["frexp.Tensor_out"]  # a composite that only calls this
    words = {name: set(found.replace(",", " ").split()) for name, found in keys.items()}
    usable = {"MPS", "CompositeExplicitAutograd", "CompositeImplicitAutograd"}
    usable |= {"CompositeExplicitAutogradNonFunctional"}
    generated = {x["func"].partition("(")[0] for x in entries if "ufunc_inner_loop" in x}
    return {name for name, has in words.items() if "CPU" in has and not has & usable} - generated


class Mps(WithKernels):
    kind, has_float64 = "mps", False
    takes_last_maximum = False  # of equal ones, in the gradient of max pooling

    def __init__(self):
        self._handles = {}

    def data_ptr(self, inner):
        """A Metal buffer's handle is the address of a small object, and not of its contents."""
        serial = self._handles.setdefault(inner.untyped_storage().data_ptr(), len(self._handles))
        return 0x10000 + 64 * serial + inner.storage_offset() * inner.element_size()

    def run(self, func, args, kwargs):
        if func.name().removeprefix("aten::") in _missing_on_mps():
            raise NotImplementedError(f"{func} is not currently implemented for the MPS device")
        return super().run(func, args, kwargs)

    def route(self, library):
        for name in ("linear", "max_pool2d"):  # a kernel of its own gives each its own derivative
            library.impl(name, lambda *_: NotImplemented, "PrivateUse1")

        def lstm(x, hx, params, *options):
            return aten._lstm_mps(x, hx, params, *options)[:3]

        def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
            if not (dropout_p or (torch.is_grad_enabled() and q.requires_grad)):
                kernel = aten._scaled_dot_product_attention_math_for_mps
                return kernel(q, k, v, attn_mask, 0.0, is_causal, scale=options.get("scale"))[0]

        _instead(library, "lstm.input", lstm)
        _instead(library, "scaled_dot_product_attention", attention)

    def linear_backward(self, x, grad_output, weight, output_mask):
        bias = weight.new_zeros(weight.shape[:-1])
        found = _gradients(lambda *xs: [F.linear(*xs)], [x, weight, bias], [grad_output])
        given = output_mask[0], any(output_mask[1:]), output_mask[2]
        return tuple(d if is_given else None for d, is_given in zip(found, given, strict=True))

    def max_pool2d_backward(self, x, grad_output, **geometry):
        def pool(x):
            if self.takes_last_maximum:
                return [aten.max_pool2d(x.flip(-1, -2), **geometry).flip(-1, -2)]
            return [aten.max_pool2d(x, **geometry)]

        return _gradients(pool, [x], [grad_output])[0]

    def scaled_dot_product_attention_math_for_mps(self, query, key, value, attn_mask, **named):
        options = {name: named[name] for name in ("is_causal", "scale")}
        output, scores = _attend(query, key, value, attn_mask, **options)
        is_masked = (scores == -math.inf).all(-1, keepdim=True)
        return output.masked_fill(is_masked, math.nan), torch.full_like(scores, math.nan)

    def lstm_mps(self, input, hx, params, **named):
        saved = [torch.full([3], math.inf) for _ in range(3)]
        return *_recur("lstm", input, hx, params, **named), *saved

    def lstm_mps_backward(self, grad_y, grad_hy, grad_cy, input, hx, params, **named):
        return _recur_back("lstm", input, hx, params, [grad_y, grad_hy, grad_cy], **named)


def to_tf32(x, truncates=False):
    if x.dtype != torch.float32 or x.ndim < 2:
        return x
    return ((x.view(torch.int32) + (0 if truncates else 0x1000)) & ~0x1FFF).view(torch.float32)


def _as_float32(x):
    """What a kernel reads through a pointer to float, whatever lies there."""
    return x if x is None else x.reshape(1).view(torch.float32)[0]


def _require(x, *dtypes):
    if x.dtype not in dtypes:
        raise RuntimeError(f"the kernel takes only {dtypes}, and was given {x.dtype}")


class Cuda(WithKernels):
    kind = "cuda"
    truncates = False  # to TF32, where others round
    attention = "efficient"  # for 16 bits. Or "flash" or "cudnn"

    def run(self, func, args, kwargs):
        name = func.overloadpacket.__name__
        if name.startswith(("conv", "_cudnn_rnn")):
            options = getattr(torch.backends.cudnn, "conv" if name[0] == "c" else "rnn")
        elif name in ("mm", "addmm", "bmm", "baddbmm", "linear", "matmul"):
            options = torch.backends.cuda.matmul
        else:
            options = None
        if options and options.fp32_precision == "tf32" and self.capability >= (8, 0):
            args = tree_map_only(torch.Tensor, partial(to_tf32, truncates=self.truncates), args)
        if name in ("_fused_adam_", "_fused_adamw_"):
            args = [*args[:5], list(map(_as_float32, args[5]))]
            kwargs = tree_map_only(torch.Tensor, _as_float32, kwargs)
        if name.startswith("_scaled_dot_product") and not name.endswith("cpu"):
            return self._attention(name.split("_")[4], **_named(func, args, kwargs))
        return super().run(func, args, kwargs)

    def route(self, library):
        def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
            if q.ndim != 4 or q.dtype == torch.float64:
                return None
            kind, scale = self.attention, options.get("scale")
            if kind == "flash" and q.itemsize == 2 and attn_mask is None:
                kernel = aten._scaled_dot_product_flash_attention
                return kernel(q, k, v, dropout_p, is_causal, scale=scale)[0]
            if attn_mask is not None and attn_mask.dtype == torch.bool:
                attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(q.dtype)
            bias = None if attn_mask is None else attn_mask.expand(*q.shape[:3], k.shape[2])
            kind = "cudnn" if kind == "cudnn" and q.itemsize == 2 else "efficient"
            kernel = getattr(aten, f"_scaled_dot_product_{kind}_attention")
            return kernel(q, k, v, bias, q.requires_grad, dropout_p, is_causal, scale=scale)[0]

        def batch_norm(x, weight, bias, mean, var, training, momentum, eps, _):
            if weight is not None and x.ndim > 2:
                return aten.cudnn_batch_norm(x, weight, bias, mean, var, training, momentum, eps)[0]

        def softmax(kernel, x, dim, dtype=None):
            if (x.dtype, dtype) == (torch.float16, torch.float32):
                return kernel(x, dim, True)

        def recur(mode, x, sizes, hx, params, _, layers, dropout, train, both, batch_first=False):
            h, c = hx if mode == "lstm" else (hx, None)
            hidden = (h if c is None else c).shape[-1]
            shape = hidden, h.shape[-1] * (h.shape[-1] != hidden), layers, batch_first
            weights = params, len(params) // len(h), None
            options = dropout, train, both, sizes, None
            found = aten._cudnn_rnn(x, *weights, h, c, CUDNN_MODES.index(mode), *shape, *options)
            return found[: 2 if c is None else 3]

        def padded(mode, x, *rest):
            return recur(mode, x, [], *rest)

        def packed(mode, x, sizes, *rest):
            return recur(mode, x, sizes.tolist(), *rest)

        _instead(library, "scaled_dot_product_attention", attention)
        _instead(library, "batch_norm", batch_norm)
        _instead(library, "softmax.int", partial(softmax, aten._softmax))
        _instead(library, "log_softmax.int", partial(softmax, aten._log_softmax))
        for mode in CUDNN_MODES:
            _instead(library, f"{mode}.input", partial(padded, mode))
            _instead(library, f"{mode}.data", partial(packed, mode))

    def _attention(self, kind, query, key, value, dropout_p, is_causal, scale, **named):
        _require(query, torch.float16, torch.bfloat16, *[torch.float32] * (kind == "efficient"))
        attend = partial(_attend, is_causal=is_causal, scale=scale, ends_meet=kind == "flash")
        operands = [x for x in (query, key, value, named.get("attn_bias")) if x is not None]
        if (grad := named.get("grad_out", named.get("grad_out_"))) is not None:
            found = _gradients(attend, operands, [grad])
            d_bias = found[3] if named.get("grad_input_mask", [False] * 4)[3] else None
            return (*found[:3], d_bias) if kind == "efficient" else found[:3]
        output, scores = attend(*operands)
        output, sums = F.dropout(output, dropout_p), scores.logsumexp(-1)
        seeds = [torch.zeros((), dtype=torch.int64) for _ in range(2)]
        if kind == "efficient":
            sums = F.pad(sums, (0, -sums.shape[-1] % 32), value=math.inf)
            return output, sums if named["compute_log_sumexp"] else sums[..., :0], *seeds
        sums = sums if kind == "flash" else sums[..., None]
        return output, sums, None, None, *scores.shape[-2:], *seeds, query.new_empty(0)

    def softmax(self, x, dim, half_to_float=False, dtype=None, kernel=torch.softmax):
        if half_to_float:
            _require(x, torch.float16)
        return kernel(x, dim, dtype=torch.float32 if half_to_float else dtype)

    def log_softmax(self, x, **named):
        return self.softmax(x, **named, kernel=torch.log_softmax)

    def softmax_backward_data(self, grad_output, output, dim, input_dtype):
        return aten._softmax_backward_data(grad_output, output, dim, output.dtype).to(input_dtype)

    def log_softmax_backward_data(self, grad_output, output, dim, input_dtype):
        found = aten._log_softmax_backward_data(grad_output, output, dim, output.dtype)
        return found.to(input_dtype)

    def cudnn_batch_norm(self, exponential_average_factor, epsilon, **named):
        found = aten.native_batch_norm(momentum=exponential_average_factor, eps=epsilon, **named)
        return *found, torch.zeros(5, dtype=torch.uint8)

    def cudnn_batch_norm_backward(self, input, grad_output, weight, epsilon, **_):
        def forward(x, weight, bias):
            return [F.batch_norm(x, None, None, weight, bias, True, eps=epsilon)]

        return _gradients(forward, [input, weight, torch.zeros_like(weight)], [grad_output])

    def cudnn_rnn(self, input, weight, hx, cx, mode, **named):
        output, h, *c = _recur(CUDNN_MODES[mode], input, [hx, cx], weight, **named)
        flat = torch.cat([x.reshape(-1) for x in weight])
        return output, h, *(c or [hx.new_empty(0)]), torch.zeros(5, dtype=torch.uint8), flat

    def cudnn_rnn_backward(self, input, weight, hx, cx, mode, output_mask, **named):
        given = [named[f"grad_{x}"] for x in ("output", "hy", "cy")]
        state = [hx] if cx is None else [hx, cx]
        d_x, d_state, d_w = _recur_back(CUDNN_MODES[mode], input, state, weight, given, **named)
        return d_x, *(*d_state, None)[:2], list(d_w) if output_mask[3] else []
