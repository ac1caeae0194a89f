# The environment in which `snakemake --cores 8 --use-conda` runs. The rules' own are in envs/.
name: composcope
channels: [conda-forge]
dependencies:
  - python=3.11
  - conda>=24.7.1
  - pip
  - pip:
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-slurm>=2.8
