"""The lowest version of PyTorch that kernvet works with. pyproject.toml states it too."""

LOWEST = (2, 5)


class OldTorch(ImportError, ValueError):
    """It ends an import, and a check reports it as bad input."""


def refuse_old_torch() -> None:
    import torch

    if tuple(map(int, torch.__version__.split(".")[:2])) < LOWEST:
        raise OldTorch(
            f"kernvet needs PyTorch {LOWEST[0]}.{LOWEST[1]} or later, and {torch.__version__} is "
            "installed; upgrade it with: pip install -U torch"
        )
