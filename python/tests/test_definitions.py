"""Definitions whose inputs have a structure: offsets, page numbers, FP4, and workloads' scalars."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import kernvet
from kernvet._own.load.address import load
from kernvet._own.load.values import Values

pytestmark = pytest.mark.usefixtures("one_torch_thread")
QUICK = {"cases": 12, "seed": 1, "save_dir": None, "shrink_budget": 0}


def definition(run, inputs, outputs, constants, constraints=()):
    """A tensor is written as "dtype axis axis". Each axis that is not constant is variable."""

    def declared(tensors):
        words = {name: text.split() for name, text in tensors.items()}
        return {name: {"dtype": each[0], "shape": each[1:] or None} for name, each in words.items()}

    names = [axis for text in (inputs | outputs).values() for axis in text.split()[1:]]
    names += [each.split()[0] for each in constraints]
    axes = {name: {"type": "var"} for name in names}
    axes |= {name: {"type": "const", "value": value} for name, value in constants.items()}
    code = f"import torch\n{inspect.getsource(run)}\nrun = {run.__name__}\n"
    given = {"name": "op", "axes": axes, "constraints": list(constraints), "reference": code}
    given |= {"inputs": declared(inputs), "outputs": declared(outputs)}
    Path("op.json").write_text(json.dumps(given))
    return "op.json"


def prefill(q, cache, qo_indptr, kv_indptr, kv_indices, kv_last_page_len, scale):
    out = torch.zeros_like(q)
    for b, last in enumerate(kv_last_page_len.tolist()):
        rows = slice(*qo_indptr[b : b + 2].tolist())
        pages = kv_indices[kv_indptr[b] : kv_indptr[b + 1]].long()
        keys = cache[pages].flatten(0, 1)[: (len(pages) - 1) * cache.shape[1] + last]
        scores = q[rows] @ keys.T * scale
        is_seen = torch.ones(scores.shape, dtype=torch.bool).tril(len(keys) - len(scores))
        out[rows] = scores.masked_fill(~is_seen, -torch.inf).softmax(-1) @ keys
    return out


def paged():
    inputs = {"q": "float32 total_q dim", "cache": "float32 num_pages page_size dim"}
    inputs |= dict.fromkeys(["qo_indptr", "kv_indptr"], "int32 len_indptr")
    inputs |= {"kv_indices": "int32 num_kv_indices", "kv_last_page_len": "int32 batch_size"}
    ends = "total_q == qo_indptr[-1].item()", "num_kv_indices == kv_indptr[-1].item()"
    outputs, constants = {"out": "float32 total_q dim"}, {"dim": 8, "page_size": 4}
    return definition(prefill, inputs | {"scale": "float32"}, outputs, constants, ends)


def draws(path, sizes, count=40):
    program = load(path)
    assert set(program.sizes) == set(sizes)
    for seed in range(count):
        yield program.draw(sizes, program.defaults(), Values(seed, "normal", torch.float32))


def test_a_paged_batch_is_valid_ragged_and_shuffled():
    splits, last_lengths = set(), set()
    for drawn in draws(paged(), {"total_q": 20, "num_kv_indices": 12, "batch_size": 3}):
        queries, pages = drawn["qo_indptr"].diff(), drawn["kv_indptr"].diff()
        ids, last = drawn["kv_indices"].tolist(), drawn["kv_last_page_len"]
        assert drawn["qo_indptr"][0] == drawn["kv_indptr"][0] == 0
        assert (queries.sum(), pages.sum()) == (20, 12) and queries.min() >= 0
        assert (queries <= (pages - 1) * 4 + last).all()
        assert set(ids) < set(range(len(drawn["cache"]))) and len(set(ids)) == 12
        assert ids != sorted(ids)
        splits.add(tuple(queries.tolist()))
        last_lengths.update(last.tolist())
    assert len(splits) > 20 and any(0 in each for each in splits) and last_lengths == {1, 2, 3, 4}


def test_long_batches_have_enough_keys_for_their_queries():
    program = load(paged())
    longest = []
    for sizes, _ in program.workloads:
        drawn = program.draw(sizes, program.defaults(), Values(1, "normal", torch.float32))
        assert prefill(**drawn, scale=1).isfinite().all()
        longest.append(drawn["qo_indptr"].diff().max())
    assert max(longest) > 256


FAULTS = {
    "pages in order": ("kv_indices", lambda ids: torch.arange(len(ids))),
    "full last pages": ("kv_last_page_len", lambda last: torch.full_like(last, 4)),
    "even lengths": ("qo_indptr", lambda ends: torch.linspace(0, ends[-1], len(ends)).long()),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_paged_attention_needs_no_workload(fault):
    def kernel(*arguments):
        given = inspect.signature(prefill).bind(*arguments).arguments
        if fault:
            name, changed = FAULTS[fault]
            given[name] = changed(given[name])
        return prefill(**given)

    case = "op batch_size=3 total_q=20 num_kv_indices=12 data=2"
    report = kernvet.check(paged(), kernel, case=case, save_dir=None, shrink_budget=0)
    assert (report.ok, report.failed) == (not fault, bool(fault)), report


def segment_sums(x, cu_seqlens):
    return torch.stack([each.sum(0) for each in x.split(cu_seqlens.diff().tolist())])


def test_offsets_are_known_by_their_name_alone():
    inputs = {"x": "float32 tokens dim", "cu_seqlens": "int64 bounds"}
    op = definition(segment_sums, inputs, {}, {"dim": 4})
    for drawn in draws(op, {"tokens": 9, "bounds": 4}, 5):
        assert drawn["cu_seqlens"][[0, -1]].tolist() == [0, 9]


def test_a_block_table_holds_its_sequences():
    inputs = {"k_cache": "float32 num_blocks block_size", "block_table": "int32 batch most_blocks"}
    op = definition(segment_sums, inputs | {"seq_lens": "int32 batch"}, {}, {"block_size": 2})
    lengths = set()
    for drawn in draws(op, {"batch": 4, "most_blocks": 3}, 10):
        table = drawn["block_table"]
        assert len(table.unique()) == 12 and 0 <= table.min() <= table.max() < len(drawn["k_cache"])
        lengths.update(drawn["seq_lens"].tolist())
    assert lengths == set(range(1, 7))


def test_sparse_indices_pick_tokens_once_and_are_padded():
    inputs = {"cache": "float32 num_pages page_size", "sparse_indices": "int32 queries topk"}
    op = definition(segment_sums, inputs, {}, {"page_size": 2, "topk": 4})
    rows = [
        [token for token in row if token != -1]
        for drawn in draws(op, {"num_pages": 3, "queries": 5}, 5)
        for row in drawn["sparse_indices"].tolist()
    ]
    assert {len(row) for row in rows} == {1, 2, 3, 4}
    assert all(len(set(row)) == len(row) for row in rows) and set().union(*rows) == set(range(6))


def stored_workload(pool):
    tensors = {"qo_indptr": [0, 2, 3], "kv_indptr": [0, 2, 5], "kv_last_page_len": [3, 1]}
    tensors["kv_indices"] = [pool - 1, 3, pool - 1, 0, 7]  # the sequences share their first page
    save_file({name: torch.tensor(each).int() for name, each in tensors.items()}, "blob")
    inputs = {name: {"type": "safetensors", "path": "blob", "tensor_key": name} for name in tensors}
    axes = {"total_q": 3, "num_pages": pool, "len_indptr": 3, "num_kv_indices": 5, "batch_size": 2}
    inputs["scale"] = {"type": "scalar", "value": 0.3}
    Path("w.jsonl").write_text(json.dumps({"axes": axes, "inputs": inputs}))
    return "w.jsonl"


def test_a_stored_workload_gets_a_smaller_cache():
    seen = []

    def kernel(*arguments):
        seen.append(arguments)
        return prefill(*arguments)

    itself = "op workload=1 total_q=3 num_kv_indices=5 batch_size=2 resize=true"
    report = kernvet.check(paged(), kernel, workload=stored_workload(10**9), case=itself)
    _, cache, _, kv_indptr, ids, last, scale = seen[0]
    assert report.ok and "smaller caches" in str(report) and len(cache) < 10, report
    assert (kv_indptr.tolist(), last.tolist(), scale) == ([0, 2, 5], [3, 1], 0.3)
    assert ids[0] == ids[2] and len(ids.unique()) == 4

    few = {"batch_size": [2, 3], "total_q": range(1, 9)}
    assert kernvet.check("op.json", kernel, workload="w.jsonl", sizes=few, **QUICK).ok
    assert len({len(arguments[0]) for arguments in seen}) > 2  # other sizes are drawn too

    assert kernvet.check("op.json", kernel, workload=stored_workload(50), case="op workload=1").ok
    assert len(seen[-1][1]) == 50 and seen[-1][4][0] == 49


def normalized(x, eps, centered):
    x = x - 1 if centered else x
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


@pytest.mark.parametrize("assumed", [{}, {"eps": 1e-6}, {"centered": True}], ids=str)
def test_a_kernel_may_not_assume_its_workloads_scalars(assumed):
    inputs = {"x": "bfloat16 rows dim", "eps": "float32", "centered": "bool"}
    op = definition(normalized, inputs, {"y": "bfloat16 rows dim"}, {"dim": 8})
    scalars = {"eps": 1e-6, "centered": True}
    given = {name: {"type": "scalar", "value": value} for name, value in scalars.items()}
    Path("w.jsonl").write_text(json.dumps({"axes": {"rows": 3}, "inputs": given}))

    def kernel(x, eps, centered):
        return normalized(x.float(), **{"eps": eps, "centered": centered} | assumed).bfloat16()

    report = kernvet.check(op, kernel, workload="w.jsonl", **QUICK)
    assert (report.ok, report.failed) == (not assumed, bool(assumed)), report


def fp4_product(x, weight):
    assert weight.dtype == torch.float4_e2m1fn_x2
    packed = weight.view(torch.uint8)
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * (1 - 2 * (codes >> 3))
    return x @ values.T, (packed ^ 0x88).view(weight.dtype)


@pytest.mark.parametrize("weight", ["float4_e2m1 n k", "float4_e2m1fn_x2 n half_k"])
def test_fp4_inputs_and_outputs(weight):
    inputs = {"x": "float32 m k", "weight": weight}
    outputs = {"y": "float32 m n", "negated": weight}
    op = definition(fp4_product, inputs, outputs, {"k": 16, "half_k": 8})
    report = kernvet.check(op, fp4_product, **QUICK)
    assert report.ok and report.judged == ("y", "negated"), report

    def swaps_halves(x, weight):
        return fp4_product(x.view(-1, 8, 2).flip(-1).flatten(1), weight)

    assert kernvet.check(op, swaps_halves, **QUICK).findings[0].kind == "value"

    packed = torch.arange(16, dtype=torch.uint8).view(2, 8)
    save_file({"w": packed.view(torch.float4_e2m1fn_x2)}, "blob")
    stored = {"weight": {"type": "safetensors", "path": "blob", "tensor_key": "w"}}
    Path("w.jsonl").write_text(json.dumps({"axes": {"m": 3, "n": 2}, "inputs": stored}))
    program = load(op, workloads="w.jsonl")
    drawn = program.draw({}, program.defaults(), Values(1, "normal", torch.float32))
    assert torch.equal(drawn["weight"], packed)
