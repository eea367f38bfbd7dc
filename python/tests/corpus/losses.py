import torch
import torch.nn.functional as F

import kernvet
from corpus.entries import program, with_gradient_of


def online_lse(x):
    most, total = torch.full_like(x[..., :1], -torch.inf), 0
    for part in x.split(max(64, x.shape[-1] // 8), -1):
        higher = torch.maximum(most, part.amax(-1, keepdim=True)).detach()
        base = higher.nan_to_num(neginf=0)  # the tiles so far may all be masked
        total = total * (most - base).exp() + (part - base).exp().sum(-1, keepdim=True)
        most = higher
    return most, total.log()


def online_log_softmax(x):
    most, rest = online_lse(x)
    return x - most - rest


@program(logits="T V", target=kernvet.Input("T", below="V"), smoothing=[0.0, 0.1])
def cross_entropy(logits, target, smoothing):
    return F.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)


def _smoothed(logs, target, smoothing, classes):
    picked = logs.gather(1, target[:, None])[:, 0]
    return -(1 - smoothing) * picked - (smoothing * logs.sum(-1) / classes if smoothing else 0)


@cross_entropy.also
def online(logits, target, smoothing):
    return _smoothed(online_log_softmax(logits), target, smoothing, logits.shape[1])


@cross_entropy.fault
def no_maximum_subtracted(logits, target, smoothing):
    logs = logits - logits.exp().sum(-1, keepdim=True).log()
    return _smoothed(logs, target, smoothing, logits.shape[1])


@cross_entropy.fault
def target_kept_in_16_bits(logits, target, smoothing):
    return _smoothed(logits.log_softmax(-1), target % 2**15, smoothing, logits.shape[1])


@program(student="T V", teacher="T V")
def kl_divergence(student, teacher):
    logs = student.log_softmax(-1), teacher.detach().log_softmax(-1)
    return F.kl_div(*logs, reduction="none", log_target=True).sum(-1)


@kl_divergence.also
def by_online_softmax(student, teacher):
    ours, theirs = online_log_softmax(student), online_log_softmax(teacher.detach())
    return (theirs.exp() * (theirs - ours)).sum(-1)


@kl_divergence.fault
def probabilities_clamped(student, teacher):
    theirs = teacher.detach().log_softmax(-1)
    return (theirs.exp() * (theirs - student.softmax(-1).clamp(min=1e-8).log())).sum(-1)


@kl_divergence.fault
def gradient_lacks_the_normalizer(student, teacher):
    theirs = teacher.detach().log_softmax(-1)
    return (theirs.exp() * (theirs - student + student.logsumexp(-1, True).detach())).sum(-1)


@program(logits="T V", target=kernvet.Input("T V", between=(0, 1)))
def binary_cross_entropy(logits, target):
    return F.binary_cross_entropy_with_logits(logits, target.detach())


@binary_cross_entropy.also
def by_softplus(logits, target):
    return (F.softplus(logits) - logits * target).sum(-1).sum() / logits.numel()


@binary_cross_entropy.fault
def through_the_sigmoid(logits, target):
    return F.binary_cross_entropy(logits.sigmoid(), target)


@binary_cross_entropy.fault
def mean_of_the_tiles_means(logits, target):
    each = (F.softplus(logits) - logits * target).flatten()
    return torch.stack([part.mean() for part in each.split(1024)]).mean()


@program(x="T E", target="T E", delta=[1.0, 0.3])
def huber(x, target, delta):
    return F.huber_loss(x, target, reduction="none", delta=delta).sum(-1)


@huber.also
def by_clamping(x, target, delta):
    apart = x - target
    inner = apart.clamp(-delta, delta)
    return (inner * (apart - 0.5 * inner)).sum(-1)


@huber.fault
def smooth_l1_in_its_place(x, target, delta):
    return F.smooth_l1_loss(x, target, reduction="none", beta=delta).sum(-1)


@huber.fault
def threshold_five_percent_high(x, target, delta):
    size = (x - target).abs()
    return torch.where(size < 1.05 * delta, 0.5 * size**2, delta * (size - 0.5 * delta)).sum(-1)


@program(a="T E+1", b="T E+1")
def cosine_loss(a, b):
    return 1 - F.cosine_similarity(a, b, dim=-1)


@cosine_loss.also
def by_three_dot_products(a, b):
    # PyTorch raises a norm to 1e-8, but takes its gradient as if it had not.
    norms = [(x * x).sum(-1).sqrt() for x in (a, b)]
    of_a, of_b = (with_gradient_of(each.clamp(min=1e-8), each) for each in norms)
    return 1 - (a * b).sum(-1) / of_a / of_b


@cosine_loss.fault
def eps_under_the_root(a, b):
    return 1 - (a * b).sum(-1) / ((a * a).sum(-1) * (b * b).sum(-1) + 1e-8).sqrt()


@cosine_loss.fault
def one_norm_without_gradient(a, b):
    norm = b.norm(dim=-1)
    return 1 - (a * b).sum(-1) / a.norm(dim=-1) / with_gradient_of(norm, 0 * norm)


@program(x="T E", weight="V E", target=kernvet.Input("T", below="V"))
def linear_cross_entropy(x, weight, target):
    return F.cross_entropy((x @ weight.T).float() / 8, target, reduction="none").to(x.dtype)


@linear_cross_entropy.also
def by_chunks_of_rows(x, weight, target):
    losses = []
    for rows, own in zip(x.chunk(4), target.chunk(4), strict=True):
        losses.append(-online_log_softmax(rows @ weight.T / 8).gather(1, own[:, None])[:, 0])
    return torch.cat(losses)


@linear_cross_entropy.fault
def last_chunk_misses_the_weights_gradient(x, weight, target):
    whole = x.shape[0] // 64 * 64 or x.shape[0]
    logits = torch.cat([x[:whole] @ weight.T, x[whole:] @ weight.detach().T])
    return F.cross_entropy(logits / 8, target, reduction="none")


@linear_cross_entropy.fault
def padded_classes_count(x, weight, target):
    logits = F.pad(x @ weight.T / 8, (0, -weight.shape[0] % 8))
    return F.cross_entropy(logits, target, reduction="none")
