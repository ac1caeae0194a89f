"""Small helpers that all other packages use. They import no NumPy, as Snakemake loads them too."""
