"""Users' text in errors, warnings and paths."""

import hashlib
import re
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class AuditWarning(UserWarning):
    """The audit ran, but something about the data limits what its figures mean."""


def warn(texts: Iterable[str], levels: int = 0) -> None:
    """Issue warnings that point at the caller of a public function, so many `levels` further up."""
    for text in texts:
        warnings.warn(text, AuditWarning, stacklevel=3 + levels)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote and join items, cutting a long list short."""
    quoted = [repr(item) for item in items]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def once_each(warnings: Sequence[str]) -> list[str]:
    """Return the warnings, with those that differ only in whom they are about joined into one."""
    subjects: dict[str, list[str]] = {}
    for warning in warnings:
        subject, _, text = warning.partition(": ")
        if text:
            subjects.setdefault(text, []).append(subject)
        else:
            subjects.setdefault(warning, [])
    return [f"{'; '.join(names)}: {text}" if names else text for text, names in subjects.items()]


def unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a name that is not among the known ones."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} Choose from {listing(choices, 20)}.")


def missing_extra(module: str | None) -> str:
    """Return what to say when an optional library is not installed."""
    extras = {
        **dict.fromkeys(("torch", "torchvision", "open_clip", "timm", "transformers"), "encoders"),
        **dict.fromkeys(("av", "soxr"), "sound"),
        "sentence_transformers": "text",
        "anndata": "h5ad",
    }
    extra = extras.get(str(module).split(".")[0], "workflow")
    return (
        f"{module} is not installed. It comes with the {extra!r} extra: in a clone of composcope, "
        f"run pip install '.[{extra}]', or add [{extra}] to the wheel or git URL you installed."
    )


# File systems allow 255 bytes, and the longest suffix that is added to a name is ".json".
_LONGEST = 250
_KEPT_IF_LONGER = 48
# Snakemake takes a wildcard that ends in 20 repeats for an endless chain of rules.
_PERIODIC = re.compile(r"(.+)\1{19}$")


def slug(name: str) -> str:
    """Return a name as one path component. Other characters become `~XX`, so no two collide."""
    escaped = re.sub(r"^[.-]|[^A-Za-z0-9_.+@-]", _escape, name)
    return shortened(escaped)


def _escape(match: re.Match[str]) -> str:
    return "".join(f"~{byte:02X}" for byte in match[0].encode())


def shortened(component: str) -> str:
    """Return the component, or, if it is too long or periodic, its start, `~~` and its hash."""
    if len(component) <= _LONGEST and not _PERIODIC.search(component):
        return component
    digest = hashlib.sha256(component.encode()).hexdigest()
    return f"{component[:_KEPT_IF_LONGER]}~~{digest[:16]}"
