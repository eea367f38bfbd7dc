import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

FAULT = "fault:attention.window_too_wide"
SMALL = "--cases", "20", "--case", "attention Hq=2 Sq=64 Sk=64 D=16 Dv=16 causal=true window=3,0"
HOSTILE = """<img src=x onerror=alert(1)> & "a" | *b* [c](d).py"""
KERNELS = """
import time
import kernvet
import numpy as np

declare = kernvet.declare(arrays="numpy", dtypes=["f32"])

@declare
def exact(x, weight):
    return x.astype(np.float64) @ weight.T.astype(np.float64)

@declare
def rough(x, weight):
    return sum(x[..., k, None] * weight[:, k] for k in range(x.shape[-1]))

@declare
def slow(x, weight):
    time.sleep(0.02)
    return exact(x, weight)

@declare
def linear(x, weight):
    raise ValueError("</pre></failure><script>alert(1)</script>]]> \\x01")
"""


def read(path):
    return json.loads(Path(path).read_text())


def backends(*names):
    return [word for name in names for word in ("--backend", name)]


def test_only_right_and_real_kernels_are_timed(command):
    status, output = command("report", "-o", "r", *backends("cpu", "cuda-emulated", FAULT), *SMALL)
    assert status == 1, output
    report = read("r/report.json")
    cpu, emulated, wrong = report["speed"]
    assert len(cpu["seconds"]) == 7
    assert 0 < cpu["share_of_peak"] < 1
    assert (emulated["seconds"], emulated["untimed"]) == ([], "it is emulated")
    assert (wrong["seconds"], wrong["untimed"]) == ([], "it is wrong")
    assert max(map(max, report["checks"][2]["failure"]["heat_map"]["cells"])) > 1
    cases = {}
    for row in report["accuracy"]:
        cases.setdefault(row["backend"], []).append(sorted(row["rms_by_case"]))
    assert cases["cpu"] == cases["cuda-emulated"]


def test_fp8_loss_is_apart_from_kernel_error(command):
    assert command("report", "-o", "r", "--cases", 5, "--case", "scaled_matmul K=8")[0] == 0
    rows = read("r/report.json")["fp8"]
    assert len(rows) == 12
    for row in rows:
        # The RMS error of rounding to m fraction bits is about 0.21 * 2^-m.
        step = {"e4m3": 2**-3, "e5m2": 2**-2}[row["format"]]
        assert row["operand_loss"] < 0.25 * step
        assert row["values"] != "normal" or row["operand_loss"] > 0.18 * step
        assert row["kernel_error"]["cpu"] < 1e-6


def test_against_notices_a_loss(command):
    Path("mine.py").write_text(KERNELS)

    def report(function, *more):
        case = "--cases", 30, "--case", "linear T=8 K=64 N=8"
        return command("report", "-o", function, *backends(f"mine.py:{function}"), *case, *more)

    assert report("exact")[0] == 0
    for function, loss in {"rough": "the RMS error is", "slow": "times as long"}.items():
        status, output = report(function, "--against", "exact/report.json")
        assert status == 1, output
        assert loss in output
    assert report("exact", "--against", "slow/report.json")[0] == 0


def test_released_results_still_open(command, root):
    folder = root / "bench/report/format-1"
    status, output = command("report", "-o", "a", *sorted(folder.glob("check*.json")))
    assert status == 1, output
    failure = read("a/report.json")["checks"][0]["failure"]
    assert failure == read(folder / "check.0-of-2.json")["ops"][0]["failure"]
    old = folder / "report.json"
    command("report", "-o", "b", "scaled_matmul", "--cases", 6, "--budget", "20s", "--against", old)
    assert read("b/report.json")["comparison"]["compared"] > 0


def test_an_interrupted_report_is_written():
    arguments = "report", "-o", "r", "attention", "--cases", "100000", "--budget", "10m"
    with subprocess.Popen([sys.executable, "-m", "kernvet", *arguments]) as process:
        while not Path("r").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert read("r/report.json")["verdict"] == "incomplete"


def test_names_stay_text_in_junit_and_markdown(command):
    Path(HOSTILE).write_text(KERNELS)
    name = f"{HOSTILE}:linear"
    assert command("check", *backends(name), "--junit", "a.xml", "--json", "a.json")[0] == 1
    case = ElementTree.parse("a.xml").find("testsuite/testcase")
    assert case.get("classname") == name
    assert "</failure><script>alert(1)</script>]]>" in case.find("failure").text
    assert command("report", "-o", "r", "a.json")[0] == 1
    markdown = Path("r/report.md").read_text()
    assert "<" not in markdown
    assert r"\| \*b\* \[c\](d)" in markdown


@pytest.mark.full
def test_the_page_in_a_browser(command):
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "this needs chromium"
    Path(HOSTILE).write_text(KERNELS)
    names = "cpu", FAULT, f"{HOSTILE}:linear"
    arguments = "attention", "linear", "--dtype", "f32", "--cases", 60, "--budget", "5m"
    assert command("report", "-o", "r", *backends(*names), *arguments)[0] == 1
    address = Path("r/index.html").resolve().as_uri()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (1280, 360):
            page = browser.new_page(viewport={"width": width, "height": 700}, offline=True)
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(address)
            assert requests == [address]
            assert page.locator("h1").inner_text().startswith("FAIL: 2 of")
            assert page.locator("h1").bounding_box()["y"] < 60
            assert HOSTILE in page.locator("header").inner_text()
            assert page.locator("img, script").count() == 0
            for label in ("heat map", "against sequence length", "against relative RMS error"):
                assert page.locator(f"svg[aria-label*='{label}']").first.is_visible()
            page.locator("summary").first.click()
            assert page.locator("details[open] table").is_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_google_benchmark_variables_change_nothing(command, monkeypatch):
    for name, value in {
        "REPORT_AGGREGATES_ONLY": "true",
        "DISPLAY_AGGREGATES_ONLY": "true",
        "LIST_TESTS": "true",
        "FILTER": "nothing",
        "REPETITIONS": "2",
        "FORMAT": "unknown",
        "OUT": "stray.json",
    }.items():
        monkeypatch.setenv(f"BENCHMARK_{name}", value)
    status, output = command("report", "-o", "r", "--cases", 2, "--case", "swiglu T=8 F=64")
    assert status == 0, output
    assert [len(row["seconds"]) for row in read("r/report.json")["speed"]] == [7]
    assert list(Path().iterdir()) == [Path("r")]
