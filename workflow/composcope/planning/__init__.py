"""What the Snakefile works out before any job starts.

This package runs inside Snakemake's own environment, loaded under another name. So its imports
are relative, and it needs nothing that Snakemake does not bring.
"""
