"""File formats and the content-addressed store."""
