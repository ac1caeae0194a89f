"""File formats, and the store."""
