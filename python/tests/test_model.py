import json
from pathlib import Path

import pytest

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
    Path("config.json").write_text(json.dumps(LLAMA))
    status, output = command("check", "--model", ".", "--cases", 8, "--seed", 1)
    assert (status, output.count("PASS")) == (0, 8), output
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
    ],
)
def test_a_bad_config_names_the_cause(command, text, message):
    Path("config.json").write_text(text)
    status, output = command("check", "--model", "config.json")
    assert status == 2
    assert message in output
