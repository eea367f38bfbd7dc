import torch
import torch.nn.functional as F

from corpus.entries import program


class Flash(torch.autograd.Function):
    """An online softmax that rounds P and dS, and whose backward reads the rounded output."""

    @staticmethod
    def forward(context, q, k, v, rescales):
        top = torch.full((*q.shape[:-1], 1), -torch.inf)
        total, out, tile = 0, 0, max(16, k.shape[-2] // 8)
        for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):
            scores = q.float() @ keys.float().mT * q.shape[-1] ** -0.5
            before, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
            weights, factor = (scores - top).exp(), (before - top).exp()
            total = total * factor + weights.sum(-1, keepdim=True)
            out = out * (factor if rescales else 1) + weights.to(q.dtype).float() @ values.float()
        out = (out / total).to(q.dtype)
        context.save_for_backward(q, k, v, out, top + total.log())
        return out

    @staticmethod
    def backward(context, upstream):
        q, k, v, out, lse, d_out = (each.float() for each in (*context.saved_tensors, upstream))
        dtype, scale = upstream.dtype, q.shape[-1] ** -0.5
        p = (q @ k.mT * scale - lse).exp()
        d_scores = (p * (d_out @ v.mT - (d_out * out).sum(-1, keepdim=True))).to(dtype).float()
        gradients = d_scores @ k * scale, d_scores.mT @ q * scale, p.to(dtype).float().mT @ d_out
        return *(each.to(dtype) for each in gradients), None


@program(q="H Sq D", k="H Sk D", v="H Sk D", form=["softmax", "sdpa", "by_hand", "divided_last"])
def attention(q, k, v, form):
    if form == "sdpa":
        return F.scaled_dot_product_attention(q, k, v)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if form == "softmax":
        return scores.softmax(-1) @ v
    weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
    total = weights.sum(-1, keepdim=True)
    return weights / total @ v if form == "by_hand" else weights @ v / total


attention.sound["flash"] = lambda q, k, v, form: Flash.apply(q, k, v, True)


@attention.fault
def output_is_not_rescaled(q, k, v, form):
    return Flash.apply(q, k, v, False)


@attention.fault
def last_partial_tile_of_keys_is_dropped(q, k, v, form):
    kept = k.shape[-2] // 64 * 64 or k.shape[-2]
    return Flash.apply(q, k[:, :kept], v[:, :kept], True)
