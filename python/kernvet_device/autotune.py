"""triton.autotune without a clock. A GPU may choose any configuration, so each must be right."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kernvet_device import ledger, library

# The autotuner passes over a configuration that raises one of these.
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_run = Autotuner.run


@contextlib.contextmanager
def _with_attributes(target: Any, **values: Any) -> Iterator[None]:
    saved = {name: vars(target)[name] for name in values if name in vars(target)}
    vars(target).update(values)
    try:
        yield
    finally:
        for name in values:
            vars(target).pop(name, None)
        vars(target).update(saved)


class _TunesByItself(Exception):
    pass


def _take_over(*_: Any) -> NoReturn:
    raise _TunesByItself


def _methods_that_tune_by(tune: Callable[..., Any], **while_in_subclass: Any) -> dict[str, Any]:
    """What Triton's Autotuner needs, so that `tune` chooses the configurations.

    A subclass's `run` goes on until it calls Triton's, or until it starts to tune by itself. Then
    `tune` takes over, since the subclass may keep its timings for a real GPU, as FlagGems' does.
    """
    caches: dict[Any, dict[Any, Any]] = {}

    def run(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        hidden = [name for name in traps if vars(tuner).get(name) is traps[name]]
        with _with_attributes(tuner, **{n: getattr(type(tuner), n).__get__(tuner) for n in hidden}):
            return tune(tuner, *arguments, **keywords)

    def run_subclass(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        with _with_attributes(tuner, cache=caches.setdefault(tuner, {}), **traps):
            with contextlib.suppress(_TunesByItself):
                return type(tuner).run(tuner, *arguments, **keywords)
            return run(tuner, *arguments, **keywords)

    def attribute(tuner: Any, name: str) -> Any:
        if name == "run" and type(tuner).run is not run:
            return functools.partial(run_subclass, tuner)
        return object.__getattribute__(tuner, name)

    traps = {"prune_configs": _take_over, **while_in_subclass}
    return {"run": run, "__getattribute__": attribute}


def _set_methods(methods: Mapping[str, Any]) -> None:
    for name, method in methods.items():
        setattr(Autotuner, name, method)


def _in_words(config: Any) -> str:
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def most_configurations() -> int | None:
    """How many configurations of each autotuner the user asked for at most, if they did."""
    return int(os.environ.get("KERNVET_AUTOTUNE") or 0) or None


def _from(first: int, configs: Sequence[Any]) -> list[Any]:
    first %= len(configs)
    return [*configs[first:], *configs[:first]]


def _untimed(most: float) -> Callable[[Callable[[], None], Sequence[float]], list[float]]:
    """A do_bench that runs the first `most` configurations that fit, once each. The first wins."""
    ran = 0

    def call_once(kernel_call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        nonlocal ran
        if ran < most:
            kernel_call()
            ran += 1
        return [float(ran) for _ in quantiles]

    return call_once


def _run_few_configurations(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    """Compiling every configuration would take most of a program's time, so by default one runs."""
    prune = tuner.prune_configs

    def from_the_seeds(given: Mapping[str, Any]) -> list[Any]:
        configs, most = prune(given), most_configurations() or 1
        if len(configs) > most:
            words = f"{most} of the {len(configs)} autotuning configurations"
            library.record(ledger.NOTE, f"{words} of {tuner.base_fn.__name__} ran")
        return _from(library.SEED - 1, configs)

    with _with_attributes(
        tuner,
        cache_results=False,
        do_bench=_untimed(most_configurations() or 1),
        prune_configs=from_the_seeds,
    ):
        return _run(tuner, *arguments, **keywords)


def install() -> None:
    _set_methods(_methods_that_tune_by(_run_few_configurations))


class Tuning:
    """While it is active, tuning runs each configuration once, and keeps the first that fits."""

    def __init__(self, cannot_check: type[Exception]) -> None:
        self._cannot_check = cannot_check
        self.variant: int | None = None
        self.variants = 1
        self.chosen: list[str] = []
        self.notes: list[str] = []
        self._caches: dict[Any, dict[Any, Any]] = {}  # kept apart from a real GPU's tuning results
        self.most = most_configurations()
        self._first = 0
        self._wanted: set[str] = set()
        self._tried: set[str] = set()

    def choose(self, variant: int, first: int) -> None:
        """From now on, each autotuner runs configuration `first + variant`, modulo how many it has.

        A launcher that remembers its tuning for each shape asks the autotuner only once. So `first`
        differs between shapes, and over a run such a launcher remembers every configuration.
        """
        self.variant, self._first = variant, first
        self.variants, self.chosen, self.notes = 1, [], []

    def untried(self) -> int:
        """How many configurations were due in some case, and have run in none."""
        return len(self._wanted - self._tried)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        def run_untimed(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
            cache, do_bench = self._caches.setdefault(tuner, {}), _untimed(math.inf)
            with _with_attributes(tuner, cache=cache, cache_results=False, do_bench=do_bench):
                if self.variant is None or len(tuner.configs) == 1:
                    return _run(tuner, *arguments, **keywords)
                return self._run_variant(tuner, arguments, keywords)

        def refuse_to_time(*_: Any, **__: Any) -> NoReturn:
            raise self._cannot_check(
                "its autotuner times a list of its own, which cannot be varied"
            )

        methods = _methods_that_tune_by(run_untimed, _bench=refuse_to_time)
        previous = {name: getattr(Autotuner, name) for name in methods}
        _set_methods(methods)
        try:
            yield
        finally:
            _set_methods(previous)

    def _run_variant(
        self, tuner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        offered, name = list(tuner.prune_configs(keywords)), tuner.base_fn.__name__
        configs = _from(self._first + (self.variant or 0), offered[: self.most])
        if len(configs) < len(offered):
            self.notes.append(f"{len(configs)} of the {len(offered)} configurations of {name} ran")
        self._wanted |= {f"{name} {config}" for config in configs}
        self.variants = max(self.variants, len(configs))
        # Those that the user left out stand in, if none of the others fits the GPU.
        candidates = configs + offered[len(configs) :]
        for config in candidates:
            words = f"the autotune configuration {_in_words(config)} of {name}"
            # Tuning runs a kernel many times over, which spoils one that adds to its output unless
            # it has reset_to_zero or restore_value. One such run shows that.
            rehearses = self.variant == 0 and len(configs) > 1
            if rehearses:
                words += ", after a run for tuning"
            self.chosen.append(words)
            self._tried.add(f"{name} {config}")
            try:
                if rehearses:
                    tuner._bench(*arguments, config=config, **keywords)
                    tuner.pre_hook(
                        {**tuner.nargs, **keywords, **config.all_kwargs()}, reset_only=True
                    )
                with _with_attributes(tuner, configs=[config]):
                    result = _run(tuner, *arguments, **keywords)
            except _UNFIT as error:
                if config is candidates[-1]:
                    raise
                self.chosen.pop()
                self.notes.append(
                    f"{name} cannot run with {_in_words(config)}: {type(error).__name__}"
                )
            else:
                self.chosen = list(dict.fromkeys(self.chosen))
                return result
