"""What `pytest --kernvet-emulate` makes of the emulator's findings and gaps."""

import contextlib
import re
import sys
from collections.abc import Generator
from typing import Any

import pytest

from kernvet._gpu import stand_in
from kernvet_device import library
from kernvet_device.ledger import FINDINGS, GAP, NOTE, TIMING, Entry, Ledger

_NOT_CHECKED = 3  # the exit status, as for the command
Wrapper = Generator[None, Any, None]


def _timings_that_excuse(report: Any, ledger: Ledger) -> list[Entry]:
    """A time cannot be the reason why a comparison of tensors failed."""
    crash = getattr(report.longrepr, "reprcrash", None) if report.failed else None
    compares = re.search(r"not close|not equal|allclose|\bequal\b", crash.message if crash else "")
    return [] if compares else ledger.entries(TIMING)


def _judge(report: Any, ledger: Ledger, path: object, line: int) -> None:
    """A finding fails a test, whatever the test expected. A gap or a timing skips it."""
    if findings := ledger.entries(*FINDINGS):
        own_failure = report.longreprtext if report.failed else ""
        report.outcome = "failed"
        report.longrepr = (
            f"kernvet: {findings[0].kind}: {findings[0].text}\n\n{own_failure}".strip()
        )
    elif reasons := ledger.entries(GAP) or _timings_that_excuse(report, ledger):
        report.outcome = "skipped"
        report.longrepr = (str(path), line, f"Skipped: kernvet: NOT CHECKED: {reasons[0].text}")
    else:
        return
    vars(report).pop("wasxfail", None)


class EmulatedSuite:
    """A pytest plug-in. Under xdist, the workers judge the tests, and the controller the run."""

    def __init__(self, config: pytest.Config) -> None:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        self._run = stack.enter_context(Ledger())  # xdist's workers start later, and write here too
        self._phase = Ledger()
        self._unchecked = 0

    def _run_phase(self) -> Wrapper:
        stand_in.calls().kernvet_start_afresh()
        try:
            with Ledger() as self._phase, stand_in.interruptible():
                yield
        finally:
            # A graph's capture that cannot begin leaves its own stream current.
            torch = sys.modules.get("torch")
            if torch and self._phase.entries(GAP) and torch.cuda.is_initialized():
                torch.cuda.set_stream(torch.cuda.default_stream())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Wrapper:
        yield from self._run_phase()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        yield from self._run_phase()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        yield from self._run_phase()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        _judge(report, self._phase, item.path, (item.location[1] or 0) + 1)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with Ledger() as ledger:
            report = yield
        # A module may try a feature when it is imported, and go on without it.
        if report.failed or ledger.entries(*FINDINGS):
            _judge(report, ledger, collector.path, 1)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._unchecked += report.skipped and "kernvet: NOT CHECKED" in str(report.longrepr)

    def _has_launched_nothing(self, config: pytest.Config) -> bool:
        return not config.option.collectonly and self._run.counts()["launches"] == 0

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus != pytest.ExitCode.OK or hasattr(session.config, "workerinput"):
            return
        if self._has_launched_nothing(session.config):
            session.exitstatus = _NOT_CHECKED

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        findings = dict.fromkeys(self._run.entries(*FINDINGS))
        lines = [
            f"kernvet: launches on an emulated {library.gpu_of_process()}, not a GPU: "
            f"{self._run.counts()['launches']}; findings: {len(findings)}; "
            f"tests NOT CHECKED: {self._unchecked}"
        ]
        if suppressed := self._run.counts().get("suppressed"):
            lines[0] += f"; findings suppressed: {suppressed}"
        if self._has_launched_nothing(config):
            lines.append("  NOT CHECKED: it launched no kernel, so nothing ran on the emulated GPU")
        others = dict.fromkeys(self._run.entries(GAP, NOTE))
        for each in [*findings, *others][:10]:
            lines.append(f"  {each.kind}: {each.text}".replace("\n", "\n  "))
        terminalreporter.write_line("\n".join(lines))
