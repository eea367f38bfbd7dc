"""Convolution and pooling."""

import torch
import torch.nn.functional as F

from corpus.entries import program, with_gradient_of


@program(x="N C H W", weight="K C 3 3", bias="K", stride=[1, 2])
def conv2d(x, weight, bias, stride):
    return F.conv2d(x, weight, bias, stride, padding=1)


@conv2d.also
def by_nine_products(x, weight, bias, stride):
    padded, (height, width) = F.pad(x, (1, 1, 1, 1)), x.shape[2:]
    out = bias[:, None, None]
    for i, j in ((i, j) for i in range(3) for j in range(3)):
        window = padded[:, :, i : i + height : stride, j : j + width : stride]
        out = out + torch.einsum("nchw,kc->nkhw", window, weight[:, :, i, j])
    return out


@conv2d.fault
def padding_repeats_the_edge(x, weight, bias, stride):
    return F.conv2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), weight, bias, stride)


@conv2d.fault
def channels_past_the_last_tile_dropped(x, weight, bias, stride):
    whole = x.shape[1] // 32 * 32 or x.shape[1]
    return F.conv2d(x[:, :whole], weight[:, :whole], bias, stride, padding=1)


@program(x="N C L", weight="C 4")
def causal_conv(x, weight):
    return F.silu(F.conv1d(F.pad(x, (3, 0)), weight[:, None], groups=x.shape[1]))


def _shifted_sum(x, weight):
    padded = F.pad(x, (3, 0))
    return F.silu(sum(padded[..., i : i + x.shape[2]] * weight[:, i, None] for i in (3, 2, 1, 0)))


@causal_conv.also
def by_shifts(x, weight):
    return _shifted_sum(x, weight)


@causal_conv.fault
def no_history_across_tiles(x, weight):
    return torch.cat([_shifted_sum(part, weight) for part in x.split(1024, -1)], -1)


@causal_conv.fault
def taps_reversed(x, weight):
    return _shifted_sum(x, weight.flip(1))


@program(x="N C L", weight="C K 3")
def conv_transpose(x, weight):
    return F.conv_transpose1d(x, weight, stride=2)


def _spread_out(x):
    return F.pad(torch.stack([x, 0 * x], -1).flatten(-2), (2, 1))


@conv_transpose.also
def as_a_plain_convolution(x, weight):
    return F.conv1d(_spread_out(x), weight.transpose(0, 1).flip(2))


@conv_transpose.fault
def taps_not_flipped(x, weight):
    return F.conv1d(_spread_out(x), weight.transpose(0, 1))


@conv_transpose.fault
def operands_cut_to_tf32(x, weight):
    cut = (x.detach().contiguous().view(torch.int32) & -8192).view(torch.float32)
    return F.conv_transpose1d(with_gradient_of(cut, x), weight, stride=2)


@program(x="C H W")
def max_pool(x):
    return F.max_pool2d(x, 3, 2, padding=1)


@max_pool.also
def columns_then_rows(x):
    padded = F.pad(x, (1, 1, 1, 1), value=-torch.inf)
    return padded.unfold(1, 3, 2).max(-1).values.unfold(2, 3, 2).max(-1).values


@max_pool.fault
def padded_with_zeros(x):
    return F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2)


@max_pool.fault
def compared_in_bf16(x):
    places = F.max_pool2d(x.bfloat16(), 3, 2, padding=1, return_indices=True)[1]
    return x.flatten(1).gather(1, places.flatten(1)).view(places.shape)


@program(x="C H W")
def avg_pool(x):
    return F.avg_pool2d(x, 3, 2, padding=1, count_include_pad=False)


def _window_sums(x):
    return F.pad(x, (1, 1, 1, 1)).unfold(1, 3, 2).sum(-1).unfold(2, 3, 2).sum(-1)


@avg_pool.also
def separable(x):
    return _window_sums(x) / _window_sums(torch.ones_like(x))


@avg_pool.fault
def padding_is_counted(x):
    return _window_sums(x) / 9


@avg_pool.fault
def reciprocal_kept_in_f16(x):
    return _window_sums(x) * (1 / _window_sums(torch.ones_like(x))).half().float()
