"""Names from configs, made safe for paths."""

import hashlib
import re

# File systems allow 255 bytes, and the longest suffix that is added to a name is ".json".
_LONGEST = 250
_KEPT_IF_LONGER = 48
# Snakemake takes a wildcard that ends in 20 repeats for an endless chain of rules.
_PERIODIC = re.compile(r"(.+)\1{19}$")


def slug(name: str) -> str:
    """A name as one path component. Other characters become `~XX`, so no two names collide."""
    escaped = re.sub(
        r"^[.-]|[^A-Za-z0-9_.+@-]",
        lambda match: "".join(f"~{byte:02X}" for byte in match[0].encode()),
        name,
    )
    return shortened(escaped)


def shortened(component: str) -> str:
    """A component that is too long keeps its start, and ends in `~~` and a hash of the whole."""
    if len(component) <= _LONGEST and not _PERIODIC.search(component):
        return component
    return f"{component[:_KEPT_IF_LONGER]}~~{hashlib.sha256(component.encode()).hexdigest()[:16]}"
