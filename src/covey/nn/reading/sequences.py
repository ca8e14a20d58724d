"""Rules for torch's recurrent layers and attention. They keep the batch on the first axis, unlike torch's own ops."""

import math
from collections.abc import Sequence

import numpy as np

from covey import array as xp
from covey.array import Array
from covey.nn.reading.elementwise import Rule
from covey.nn.reading.errors import Unsupported
from covey.nn.reading.layers import dropped
from covey.nn.reading.shapes import Mask, permuted, selected, transposed
from covey.nn.recurrent import State, gru_step, lstm_step


def _step(from_input: Array, state: State, weight: Array, bias: Array | None) -> State:
    """A state of two parts is an LSTM's, and one of one part a GRU's."""
    from_hidden = xp.linear(state[0], weight, bias)
    if len(state) == 2:
        return lstm_step(from_hidden + from_input, state[1])
    return gru_step(from_input, from_hidden, state[0])


def _cell(
    x: Array, state: Array | State, w_ih: Array, w_hh: Array, b_ih: Array | None = None, b_hh: Array | None = None
) -> State:
    return _step(xp.linear(x, w_ih, b_ih), [state] if isinstance(state, Array) else state, w_hh, b_hh)


def _scan(x: Array, state: State, weights: Sequence[Array], is_reversed: bool) -> tuple[Array, State]:
    """One direction of one layer, over (sequences, steps, width)."""
    b_ih, b_hh = weights[2:] or (None, None)
    if len(state) == 2 and b_ih is not None and b_hh is not None:
        b_ih, b_hh = b_ih + b_hh, None  # added once, and not at every step
    from_input, outputs = xp.linear(x, weights[0], b_ih), {}
    for step in sorted(range(x.shape[1]), reverse=is_reversed):
        state = _step(from_input[:, step], state, weights[1], b_hh)
        outputs[step] = state[0]
    return xp.stack([outputs[step] for step in sorted(outputs)], 1), state


def _recurrent(
    x: Array,
    initial: Array | State,
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Array]:
    directions, count = 1 + is_bidirectional, 4 if has_biases else 2
    if len(weights) != layers * directions * count:
        raise Unsupported("with proj_size")
    parts, finals = [initial] if isinstance(initial, Array) else initial, []
    if not is_batch_first:
        x = transposed(x, 0, 1)
    for layer in range(layers):
        if layer and is_training and dropout:
            x = transposed(dropped(transposed(x, 0, 1), dropout), 0, 1)
        outputs = []
        for direction in range(directions):
            at = layer * directions + direction
            state = [selected(part, 0, at) for part in parts]
            output, state = _scan(x, state, weights[at * count : (at + 1) * count], bool(direction))
            outputs.append(output)
            finals.append(state)
        x = xp.concat(outputs, -1)
    return [x if is_batch_first else transposed(x, 0, 1), *map(xp.stack, zip(*finals, strict=True))]


def _shares(scores: Array, biases: Sequence[Array], is_safe: bool) -> Array:
    """If `is_safe`, a query that may attend to nothing gets zeros, and otherwise NaN."""
    scores = sum(biases, start=scores)
    if not (biases and is_safe):
        return xp.softmax(scores)
    is_blind = xp.max(scores, -1, keepdims=True) == -math.inf
    return xp.where(is_blind, 0, xp.softmax(xp.where(is_blind, 0, scores)))


def _bias(mask: Array | Mask, allowed: int) -> Array:
    """What a mask adds to the scores. `allowed` is the truth value that lets a query attend."""
    return xp.where(mask.values == allowed, 0, -math.inf) if isinstance(mask, Mask) else mask


def _dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | Mask | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = xp.where(np.tri(query.shape[-2], key.shape[-2]), scores, -math.inf)
    biases = [] if attn_mask is None else [_bias(attn_mask, allowed=1)]
    return dropped(_shares(scores, biases, is_safe=True), dropout_p) @ value


def _multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    in_weight: Array | None,
    in_bias: Array | None,
    key_bias: Array | None,
    value_bias: Array | None,
    adds_zeros: bool,
    dropout: float,
    out_weight: Array,
    out_bias: Array | None,
    training: bool = True,
    key_padding_mask: Array | Mask | None = None,
    need_weights: bool = True,
    attn_mask: Array | Mask | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,  # only a hint about attn_mask
    **others: Array,
) -> list[Array]:
    """Its inputs and its first result are (items, rows, width)."""
    has_static = others.get("static_k") is not None or others.get("static_v") is not None
    if query.ndim != 3 or key_bias is not None or adds_zeros or has_static:
        raise Unsupported("without a batch, or with add_bias_kv, add_zero_attn or static keys")
    rows, projected = query.shape[1], []
    for at, (name, x) in enumerate({"q": query, "k": key, "v": value}.items()):
        part = slice(at * width, (at + 1) * width)
        weight = others[f"{name}_proj_weight"] if in_weight is None else in_weight[part]
        x = xp.linear(permuted(x, (1, 0, 2)), weight, None if in_bias is None else in_bias[part])
        projected.append(x.reshape(rows, -1, heads, width // heads))
    scores = xp.einsum("bqhd,bkhd->bhqk", projected[0], projected[1]) / math.sqrt(width // heads)
    biases = []
    if attn_mask is not None:
        bias = _bias(attn_mask, allowed=0)
        biases.append(bias.reshape(*scores.shape) if bias.ndim == 3 else bias)
    if key_padding_mask is not None:
        biases.append(_bias(key_padding_mask, allowed=0)[:, None, None])
    shares = dropped(_shares(scores, biases, is_safe=not need_weights), dropout if training else 0)
    mixed = xp.einsum("bhqk,bkhd->bqhd", shares, projected[2]).reshape(rows, -1, width)
    output = permuted(xp.linear(mixed, out_weight, out_bias), (1, 0, 2))
    return [output, xp.mean(shares, 1) if average_attn_weights else shares]


# By the names of torch's Python functions. Those of attention get their tensors of truth values as masks.
ATTENTIONS: dict[str, Rule] = {
    "scaled_dot_product_attention": _dot_product_attention,
    "multi_head_attention_forward": _multi_head_attention,
}
FUNCTIONS: dict[str, Rule] = {
    **ATTENTIONS,
    **dict.fromkeys(("lstm", "gru"), _recurrent),
    **dict.fromkeys(("lstm_cell", "gru_cell"), _cell),
}
