import json
import re
from pathlib import Path

import pytest

import kernvet

LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
}


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        (LLAMA, "Hq=6 Hkv=2 D=8 Dv=8"),
        (LLAMA | {"head_dim": 16}, "Hq=6 Hkv=2 D=16 Dv=16"),
        (LLAMA | {"head_dim": None, "num_key_value_heads": None}, "Hq=6 Hkv=6 D=8 Dv=8"),
        ({"text_config": LLAMA, "hidden_size": 7}, "Hq=6 Hkv=2 D=8 Dv=8"),
        ({"n_embd": 48, "n_head": 4, "n_inner": None}, "Hq=4 Hkv=4 D=12 Dv=12"),
    ],
)
def test_sizes_come_from_the_config(command, config, sizes):
    Path("config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    status, output = command("fixtures", "generate", "a", "attention", "--model", "config.json")
    assert status == 0, output
    for entry in json.loads(Path("a/manifest.json").read_text())["fixtures"]:
        assert set(sizes.split()) <= set(entry["descriptor"].split())


def test_check_and_report_take_a_model(command):
    Path("config.json").write_text(json.dumps(LLAMA | {"vocab_size": 99, "num_experts": 3}))
    status, output = command("check", "--model", ".", "--cases", 8, "--seed", 1)
    assert (status, output.count("PASS")) == (0, len(kernvet._core.op_names())), output
    assert command("report", "swiglu", "-o", "r", "--model", "config.json", "--cases", 4)[0] == 0
    rows = json.loads(Path("r/report.json").read_text())["speed"]
    assert {"F=80" in row["descriptor"].split() for row in rows} == {True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "config.json"),
        ("[]", "expected an object"),
        ("{}", "hidden_size"),
        (json.dumps(LLAMA | {"num_key_value_heads": 4}), "not a multiple"),
        (json.dumps(LLAMA | {"hidden_size": "48"}), "expected a positive number"),
        (json.dumps(LLAMA | {"rope_theta": float("inf")}), "rope_theta is inf"),
        (json.dumps(LLAMA | {"partial_rotary_factor": 2}), "a head has 8"),
        ('{"hidden_size": 8, "hidden_size": 16}', "twice"),
        ("[" * 1000, "nests deeper"),
    ],
)
def test_a_bad_config_names_the_cause(command, text, message):
    Path("config.json").write_text(text)
    status, output = command("check", "--model", "config.json")
    assert status == 2
    assert message in output


HEADS = {"hidden_size": 3072, "num_attention_heads": 24}
BY_LAYER = {"full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 1e4}}
FAMILIES = {
    "defaults left out": (
        {"model_type": "gemma3", "text_config": {"hidden_size": 2560, "model_type": "gemma3_text"}},
        [
            "E=2560 from text_config.hidden_size",
            "Hq=8 from Transformers' default num_attention_heads for gemma3_text",
            "Hkv=4 from Transformers' default",
            "D=256 from Transformers' default head_dim",
            "theta=1000000,10000 from Transformers' default",
        ],
    ),
    "null hides a default": (
        HEADS | {"model_type": "mistral", "num_key_value_heads": None},
        ["Hkv=24 from Hq"],
    ),
    "rope by layer type": (
        HEADS | {"rope_parameters": BY_LAYER},
        ["theta=1000000,10000 from rope_parameters.full_attention.rope_theta and"],
    ),
    "partial rotary": (
        HEADS | {"partial_rotary_factor": 0.75},
        ["D=128 from E / Hq", "rotary_dim=96 from D * partial_rotary_factor"],
    ),
    "the file's own key beats a default": (
        HEADS | {"model_type": "gpt_neox", "rotary_pct": 0.5, "rotary_emb_base": 500},
        ["rotary_dim=64 from D * rotary_pct", "theta=500 from rotary_emb_base"],
    ),
    "latent attention": (
        HEADS | {"head_dim": 64, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 96},
        ["D=192 from qk_nope_head_dim + qk_rope_head_dim", "Dv=96 from", "rope's D=64 from"],
    ),
    "a wide head, partly rotated": (
        HEADS | {"head_dim": 512, "qk_rope_head_dim": 64},
        ["D=512 from head_dim", "Dv=512 from", "rotary_dim=64 from qk_rope_head_dim"],
    ),
    "experts": (
        HEADS | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 0},
        ["F=512 from moe_intermediate_size"],
    ),
    "a width for each layer": (HEADS | {"intermediate_size": [8, 8, 16]}, ["F=8,16 from"]),
    "gpt2": ({"model_type": "gpt2", "n_embd": 24}, ["F=96 from 4 * E, Transformers' default"]),
    "norm_epsilon": (HEADS | {"norm_epsilon": 1e-5}, ["eps=1e-05 from norm_epsilon"]),
    "bare infinity": (
        HEADS | {"limits": [float("inf"), -float("inf"), float("nan")]},
        ["E=3072 from", "F is not found", "theta is not found"],
    ),
    "old scaling": (
        HEADS | {"rope_scaling": {"type": "yarn", "factor": 40}, "max_position_embeddings": 4096},
        ["inv_freq=yarn factor=40 original_length=4096"],
    ),
    "other scaling": (
        HEADS | {"rope_scaling": {"type": "longrope", "factor": 40}},
        ['the scaling in rope_scaling ("longrope") is ignored'],
    ),
    "widths that no case takes": (
        HEADS | {"kv_lora_rank": 512, "attn_config": {"d_state": [16]}},
        ["kv_lora_rank (512) is ignored", "attn_config.d_state ([16]) is ignored"],
    ),
    "clamped activation": (
        HEADS | {"model_type": "gpt_oss", "hidden_act": "silu", "swiglu_limit": 7.0},
        ["activation=silu alpha=1.702 limit=7 up_offset=1"],
    ),
    "other activation": (
        HEADS | {"hidden_act": "relu"},
        ['hidden_act ("relu") is ignored'],
    ),
    "new scaling": (
        HEADS | {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5}},
        ['the scaling in rope_parameters ("llama3") is ignored', "theta=500000 from"],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_says_what_it_took_and_from_where(command, family):
    config, lines = FAMILIES[family]
    Path("config.json").write_text(json.dumps(config))
    output = command("check", "rmsnorm", "--model", ".", "--cases", 0)[1]
    for line in lines:
        assert f"model: {line}" in output


def descriptors(folder):
    entries = json.loads(Path(folder, "manifest.json").read_text())["fixtures"]
    return [entry["descriptor"] for entry in entries]


VARIED = LLAMA | {
    "moe_intermediate_size": 24,
    "partial_rotary_factor": 0.5,
    "rope_parameters": {"a": {"rope_theta": 500}, "b": {"rope_theta": 70}},
}


def test_fixtures_cover_every_kind_of_layer(command):
    Path("config.json").write_text(json.dumps(VARIED))
    status, output = command("fixtures", "generate", "a", "--model", ".", "--dtype", "f32")
    assert status == 0 and "model: F=80,24 from" in output, output
    text = "\n".join(descriptors("a"))
    assert sorted(re.findall(r"^swiglu.* F=(\d+)", text, re.MULTILINE)) == ["24", "80"]
    assert sorted(re.findall(r"theta=(\d+)\S* rotary_dim=4", text)) == ["500", "70"]


def test_check_draws_every_theta(command):
    Path("config.json").write_text(json.dumps(VARIED))
    Path("k.py").write_text(
        "import kernvet\n"
        "@kernvet.declare(arrays='numpy', dtypes=['f32'])\n"
        "def rope(x, theta, rotary_dim):\n"
        "    print(f'got {theta:g} {rotary_dim}', flush=True)\n"
        "    return kernvet.reference.rope(x, theta=theta, rotary_dim=rotary_dim)['out']\n"
    )
    arguments = "--backend", "k.py:rope", "--model", ".", "--cases", 12, "--seed", 1
    status, output = command("check", "rope", *arguments)
    assert status == 0, output
    assert set(re.findall("got (.*)", output)) == {"500 4", "70 4"}


def test_a_missing_size_stops_only_the_ops_that_need_it(command):
    Path("config.json").write_text('{"hidden_size": 48, "num_attention_heads": 6}')
    some = "swiglu", "rmsnorm", "--model", "."
    status, output = command("check", *some, "--cases", 4)
    assert status == 3 and "PASS rmsnorm" in output
    assert "NOT CHECKED swiglu: the model's config does not give F; supply --option F=N" in output
    assert command("check", *some, "--cases", 4, "--option", "F=7")[0] == 0

    status, output = command("fixtures", "generate", "a", *some)
    assert status == 3 and "NOT WRITTEN swiglu" in output
    assert {each.split()[0] for each in descriptors("a")} == {"rmsnorm"}

    status, output = command("report", "-o", "r", *some, "--cases", 4)
    assert status == 3 and "model: E=48 from hidden_size" in output
    assert "INCOMPLETE swiglu: the model's config does not give F" in output
    assert command("report", "-o", "r", "--model", ".", "--case", "swiglu T=2 F=3")[0] == 3


def test_other_sizes_follow_from_a_supplied_one(command):
    Path("config.json").write_text(json.dumps(LLAMA | {"hidden_size": 50}))
    some = "check", "attention", "linear", "--model", ".", "--cases", 4, "--seed", 1
    status, output = command(*some)
    assert status == 3 and "D is not found" in output
    status, output = command(*some, "--option", "D=16")
    assert status == 0 and "Dv=16 from D" in output


def test_report_and_fixtures_take_a_supplied_size(command):
    Path("config.json").write_text('{"hidden_size": 48, "num_attention_heads": 6}')
    supplied = "swiglu", "--model", ".", "--option", "F=7"
    assert command("fixtures", "generate", "a", *supplied)[0] == 0
    assert {"F=7" in each.split() for each in descriptors("a")} == {True}
    assert command("report", "-o", "r", *supplied, "--cases", 4)[0] == 0
    rows = json.loads(Path("r/report.json").read_text())["speed"]
    assert {"F=7" in row["descriptor"].split() for row in rows} == {True}
    status, output = command("fixtures", "generate", "a", *supplied, "--option", "Z=1")
    assert status == 2 and "unknown size or option 'Z'" in output


def test_latent_experts_and_a_clamped_activation_are_followed(command):
    config = LLAMA | {"num_experts": 3, "moe_latent_size": 16, "dense_intermediate_size": 24}
    config |= {"hidden_act": "swigluoai", "swiglu_alpha": 1.5}
    Path("config.json").write_text(json.dumps(config))
    status, output = command("check", "grouped_matmul", "swiglu", "--model", ".", "--cases", 12)
    assert status == 0 and re.search(r"largest: G=3 T=\d+ K=16 N=80", output), output
    assert "F=80,24" in output and "activation=silu alpha=1.5 limit=7 up_offset=1" in output
    assert "is ignored" not in output


LONGROPE = {"short_factor": [1.0, 1.1, 1.5, 2.0], "long_factor": [1.0, 4.0, 20.0, 60.0]}


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "longrope", "original_max_position_embeddings": 64} | LONGROPE,
        {"rope_type": "dynamic", "factor": 4.0},
    ],
    ids=lambda each: each["rope_type"],
)
def test_scalings_that_depend_on_the_length_match_transformers(command, scaling):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = LLAMA | {"max_position_embeddings": 512}
    config["rope_parameters"] = scaling | {"rope_theta": 500.0}
    Path("config.json").write_text(json.dumps(config))
    status, output = command("fixtures", "generate", "a", "rope", "--model", ".", "--dtype", "f32")
    assert status == 0 and "is ignored" not in output, output
    cases = map(kernvet.load_case, Path("a").rglob("*.safetensors"))
    seen = {(*case["inv_freq"].tolist(), case.options.get("mscale", 1)) for case in cases}
    theirs = ROPE_INIT_FUNCTIONS[scaling["rope_type"]]
    for length, ours in zip((2048, 1), sorted(seen), strict=True):
        frequencies, mscale = theirs(LlamaConfig(**config), seq_len=length)
        assert ours == pytest.approx((*frequencies.tolist(), mscale), rel=1e-6)
