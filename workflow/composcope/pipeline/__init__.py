"""What the Snakefile works out before any job starts, and what its rules call.

`config`, `plan`, `hashes` and `stamps` run inside Snakemake's own environment, loaded under another
name. So their imports are relative, and they need nothing that Snakemake does not bring.
"""
