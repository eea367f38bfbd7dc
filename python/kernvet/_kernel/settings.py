"""What a Python kernel declares about itself. docs/reference/python.md explains each setting."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from kernvet import _core
from kernvet._arrays import to_json

Function = TypeVar("Function", bound=Callable[..., Any])
Sizes = int | str | range | Iterable[int | str | range]

# These belong to a run, not to the kernel, so `check` takes them and `declare` does not.
_OF_A_RUN = "cases seed budget case small large keep_going save_dir timeout shrink_budget counts"
_OF_A_RUN += " suppress autotune"


def pin_words(name: str, sizes: Sizes) -> list[str]:
    """Spells a size's allowed values as --option does: range(64, 257, 64) is "64:256:64"."""
    if isinstance(sizes, range | list | tuple | set) and not sizes:
        raise ValueError(f"{name} is {sizes}, which holds no size")
    if isinstance(sizes, range):
        first, last = sorted((sizes[0], sizes[-1]))
        return [f"{first}:{last}:{abs(sizes.step)}" if first < last else str(first)]
    if isinstance(sizes, str) or not isinstance(sizes, Iterable) or getattr(sizes, "ndim", 1) == 0:
        return [sizes if isinstance(sizes, str) else to_json(sizes)]
    return [word for each in sizes for word in pin_words(name, each)]


@dataclass(frozen=True)
class Settings:
    dtypes: Sequence[object] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, Sizes] = field(default_factory=dict)
    head_dims: Sizes = ()
    backward: bool = True
    strides: bool = True
    side_stream: bool = True
    arrays: str = "torch"
    device: str = "cpu"
    precision: str = ""
    conventions: str | Sequence[str] = ""
    deterministic: bool = False
    philox_dropout: bool = False
    requires: Sequence[str] = ()
    outputs: Sequence[str | None] = ()  # None marks a value of the tuple that is not judged
    overwrites: Sequence[str] = ()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        known = [each.name for each in fields(cls)]
        for name in given.keys() - known:
            if name in _OF_A_RUN.split():
                raise TypeError(f"{name} is a setting of kernvet.check, not of a kernel")
            near = difflib.get_close_matches(name, [*known, *_OF_A_RUN.split()], 1)
            hint = (
                f"did you mean {near[0]!r}?" if near else f"to pin it, pass fixed={{{name!r}: ...}}"
            )
            raise TypeError(
                f"unknown setting {name!r}; {hint} The settings are: {', '.join(known)}"
            )
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("dtypes", "requires", "outputs", "overwrites"):
            value = getattr(self, name)
            if isinstance(value, str | type) or not isinstance(value, Iterable):
                raise TypeError(f"{name} is {value!r}, expected a list, such as [{value!r}]")
        for name in ("fixed", "sizes"):
            if not isinstance(getattr(self, name), Mapping):
                raise TypeError(f"{name} is {getattr(self, name)!r}, expected a dict by name")
        if self.arrays not in ("torch", "numpy"):
            raise ValueError(f"arrays is {self.arrays!r}, expected 'torch' or 'numpy'")
        if self.is_emulated():
            _core.emulated_gpu(self.device)  # refuses an unknown GPU
            if self.arrays != "torch":
                raise ValueError(f"device is {self.device!r}, which needs arrays='torch'")
        named = [name for name in self.outputs if name]
        if len(set(named)) < len(named):
            raise ValueError(f"outputs is {list(self.outputs)}, which names one of them twice")

    def is_emulated(self) -> bool:
        return str(self.device).startswith("emulate")

    def is_on_device(self) -> bool:
        """Whether a case must be copied to other memory. An emulated GPU uses the CPU's."""
        return self.arrays == "torch" and self.device != "cpu" and not self.is_emulated()

    def pins(self) -> dict[str, list[str]]:
        """The values that each limited size or fixed option may take."""
        sizes = {"D": self.head_dims, **self.sizes}
        if isinstance(self.head_dims, list | tuple) and not self.head_dims:  # the default
            sizes = dict(self.sizes)
        pins = {name: pin_words(name, each) for name, each in sizes.items()}
        for name, value in self.fixed.items():
            # No option's value is a list of words, so such a list holds choices.
            has_choices = isinstance(value, list) and value and all(type(x) is str for x in value)
            pins[name] = [to_json(each) for each in (value if has_choices else [value])]
        return pins


def declare(**settings: Any) -> Callable[[Function], Function]:
    """Attaches the settings of `check` to a function, for `--backend FILE.py:FUNC` too."""
    Settings.of(settings)  # so that a wrong setting raises where it is written

    def attach(function: Function) -> Function:
        function.kernvet_settings = settings  # type: ignore[attr-defined]
        return function

    return attach
