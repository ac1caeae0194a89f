"""Each analysis, metric, probe and kind of data set, declared once.

Planning reads these inside Snakemake's own environment. So they import no NumPy, and name their
code as text: "evaluation.rank:measure_rank" is that function of `composcope.evaluation.rank`.
"""
