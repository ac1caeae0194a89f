"""Helpers for the text of errors and warnings."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class AuditWarning(UserWarning):
    """The audit ran, but something about the data limits what its figures mean."""


def warn(texts: Iterable[str]) -> None:
    """On behalf of a public function, so that the warnings point at its caller."""
    for text in texts:
        warnings.warn(text, AuditWarning, stacklevel=3)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote and join items, cutting a long list short."""
    quoted = [repr(item) for item in items]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def once_each(warnings: Sequence[str]) -> list[str]:
    """Warnings that differ only in whom they are about become one."""
    subjects: dict[str, list[str]] = {}
    for warning in warnings:
        subject, _, text = warning.partition(": ")
        subjects.setdefault(text or warning, []).extend([subject] if text else [])
    return [f"{'; '.join(names)}: {text}" if names else text for text, names in subjects.items()]


def unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a name that is not among the known ones."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} Choose from {listing(choices, 20)}.")


def missing_extra(module: str | None) -> str:
    """What to say when an optional library is not installed."""
    extras = {
        **dict.fromkeys(("torch", "torchvision", "open_clip", "timm", "transformers"), "encoders"),
        **dict.fromkeys(("av", "soxr"), "sound"),
        "sentence_transformers": "text",
    }
    extra = extras.get(str(module).split(".")[0], "workflow")
    return (
        f"{module} is not installed. It comes with the {extra!r} extra: in a clone of composcope, "
        f"run pip install '.[{extra}]', or add [{extra}] to the wheel or git URL you installed."
    )
