"""Each analysis, metric, probe and kind of data set, declared once.

The Snakefile reads these inside Snakemake's own environment. So they import no NumPy, and name
their code as text: "analyses.geometry:measure_rank" is that function of that module.
"""
