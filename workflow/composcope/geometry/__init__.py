"""The geometry of concept factors. Nothing here trains."""
