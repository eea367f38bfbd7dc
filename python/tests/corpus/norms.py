import torch
import torch.nn.functional as F

from corpus.entries import program, with_gradient_of


def merged_moments(x, tile=32):
    """Chan's merge of each tile's mean and sum of squares, along the last axis."""
    count, mean, squares = 0, 0, 0
    for part in x.split(max(tile, x.shape[-1] // 8), -1):
        size, own = part.shape[-1], part.mean(-1, keepdim=True)
        apart, total = own - mean, count + size
        squares = squares + (part - own).square().sum(-1, keepdim=True)
        squares = squares + apart.square() * (count * size / total)
        count, mean = total, mean + apart * (size / total)
    return mean, squares / count


@program(x="T E", weight="E", bias="E", eps=[1e-5, 1e-6])
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@layer_norm.also
def welford(x, weight, bias, eps):
    mean, variance = merged_moments(x)
    return (x - mean) / (variance + eps).sqrt() * weight + bias


@layer_norm.fault
def mean_of_squares_less_square_of_mean(x, weight, bias, eps):
    mean = x.mean(-1, keepdim=True)
    variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    return (x - mean) * (variance + eps).rsqrt() * weight + bias


@layer_norm.fault
def eps_outside_the_root(x, weight, bias, eps):
    mean, variance = merged_moments(x)
    return (x - mean) / ((variance + 1e-30).sqrt() + eps) * weight + bias


@program(x="T E", residual="T E", weight="E")
def add_rms_norm(x, residual, weight):
    total = x + residual
    wide = total.float()
    return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(
        x.dtype
    ), total


@add_rms_norm.also
def by_dot_product(x, residual, weight):
    total = x + residual
    squares = sum((part * part).sum(-1, keepdim=True) for part in total.chunk(3, -1))
    return total * weight / (squares / x.shape[-1] + 1e-6).sqrt(), total


@add_rms_norm.fault
def only_4096_columns_are_summed(x, residual, weight):
    total = x + residual
    return total * weight * (total[:, :4096].square().mean(-1, keepdim=True) + 1e-6).rsqrt(), total


@add_rms_norm.fault
def residual_output_has_no_gradient(x, residual, weight):
    total = x + residual
    out = total * weight * (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return out, with_gradient_of(total, 0 * total)


@program(x="N 2*C L+1", weight="2*C", bias="2*C")
def group_norm(x, weight, bias):
    return F.group_norm(x, 2, weight, bias)


def _by_groups(x, weight, bias, eps=1e-5, correction=0):
    rows = x.reshape(x.shape[0], 2, -1)
    mean, variance = merged_moments(rows)
    variance = variance * (rows.shape[-1] / (rows.shape[-1] - correction))
    return ((rows - mean) / (variance + eps).sqrt()).reshape(x.shape) * weight[:, None] + bias[
        :, None
    ]


@group_norm.also
def merged_groups(x, weight, bias):
    return _by_groups(x, weight, bias)


@group_norm.fault
def unbiased_variance(x, weight, bias):
    return _by_groups(x, weight, bias, correction=1)


@group_norm.fault
def eps_ten_times_smaller(x, weight, bias):
    return _by_groups(x, weight, bias, eps=1e-6)


@program(x="N+1 C", weight="C", bias="C")
def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


@batch_norm.also
def by_columns(x, weight, bias):
    mean, variance = merged_moments(x.T)
    return (x - mean.T) * (weight / (variance.T + 1e-5).sqrt()) + bias


@batch_norm.fault
def statistics_taken_as_constants(x, weight, bias):
    mean, variance = merged_moments(x.T.detach())
    return (x - mean.T) * (weight / (variance.T + 1e-5).sqrt()) + bias


@batch_norm.fault
def mean_kept_in_f16(x, weight, bias):
    mean, variance = merged_moments(x.T)
    mean = with_gradient_of(mean.half().float(), mean)
    return (x - mean.T) * (weight / (variance.T + 1e-5).sqrt()) + bias


@program(x="T E")
def l2_normalize(x):
    return F.normalize(x, dim=-1, eps=1e-3)


@l2_normalize.also
def by_reciprocal_root(x):
    return x * (x * x).sum(-1, keepdim=True).clamp(min=1e-6).rsqrt()


@l2_normalize.fault
def eps_added(x):
    return x / (x.norm(dim=-1, keepdim=True) + 1e-3)


@l2_normalize.fault
def last_partial_tile_left_out(x):
    whole = x.shape[-1] // 128 * 128 or x.shape[-1]
    return x / torch.linalg.vector_norm(x[:, :whole], dim=-1, keepdim=True).clamp(min=1e-3)
