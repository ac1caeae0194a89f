"""Names from configs, made safe for paths."""

import re


def slug(name: str) -> str:
    """A name as one path component. Other characters become `~XX`, so no two names collide."""
    return re.sub(
        r"^[.-]|[^A-Za-z0-9_.+@-]",
        lambda match: "".join(f"~{byte:02X}" for byte in match[0].encode()),
        name,
    )
