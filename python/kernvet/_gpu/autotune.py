"""triton.autotune without a clock. A GPU may choose any configuration, so each must be right."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

# The autotuner passes over a configuration that raises one of these.
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)


def _call_once(kernel_call: Any, quantiles: Sequence[float]) -> list[float]:
    kernel_call()
    return [0.0 for _ in quantiles]


@contextlib.contextmanager
def _with_attributes(target: Any, **values: Any) -> Iterator[None]:
    saved = {name: vars(target)[name] for name in values if name in vars(target)}
    vars(target).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(target)[name]
        vars(target).update(saved)


def _in_words(config: Any) -> str:
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


class Tuning:
    """Outside a check, tuning runs each configuration once, and keeps the first that fits."""

    def __init__(self) -> None:
        self.variant: int | None = None
        self.variants = 1
        self.chosen: list[str] = []
        self.notes: list[str] = []
        self._caches: dict[Any, dict[Any, Any]] = {}  # kept apart from a real GPU's tuning results

    def choose(self, variant: int) -> None:
        """From now on, each autotuner runs configuration `variant`, modulo how many it has."""
        self.variant, self.variants, self.chosen, self.notes = variant, 1, [], []

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        previous = Autotuner.run
        run = getattr(previous, "__wrapped__", previous)

        def run_untimed(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
            cache = self._caches.setdefault(tuner, {})
            with _with_attributes(tuner, cache=cache, cache_results=False, do_bench=_call_once):
                if self.variant is None or len(tuner.configs) == 1:
                    return run(tuner, *arguments, **keywords)
                return self._run_variant(run, tuner, arguments, keywords)

        run_untimed.__wrapped__ = run  # type: ignore[attr-defined]
        Autotuner.run = run_untimed
        try:
            yield
        finally:
            Autotuner.run = previous

    def _run_variant(
        self, run: Any, tuner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs, name = tuner.prune_configs(keywords), tuner.base_fn.__name__
        self.variants = max(self.variants, len(configs))
        first = (self.variant or 0) % len(configs)
        for config in (*configs[first:], *configs[:first]):
            words = f"the autotune configuration {_in_words(config)} of {name}"
            # Tuning runs a kernel many times over, which spoils one that adds to its output unless
            # it has reset_to_zero or restore_value. One such run shows that.
            rehearses = self.variant == 0 and len(configs) > 1
            if rehearses:
                words += ", after a run for tuning"
            self.chosen.append(words)
            try:
                if rehearses:
                    tuner._bench(*arguments, config=config, **keywords)
                    tuner.pre_hook(
                        {**tuner.nargs, **keywords, **config.all_kwargs()}, reset_only=True
                    )
                with _with_attributes(tuner, configs=[config]):
                    result = run(tuner, *arguments, **keywords)
            except _UNFIT as error:
                if config is configs[first - 1]:
                    raise
                self.chosen.pop()
                self.notes.append(
                    f"{name} cannot run with {_in_words(config)}: {type(error).__name__}"
                )
            else:
                self.chosen = list(dict.fromkeys(self.chosen))
                return result
