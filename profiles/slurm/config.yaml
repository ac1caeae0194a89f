# snakemake --profile profiles/slurm. Copy this folder to set your site's partitions and account.
# Each rule estimates its own memory and time from its input, and asks for more on each retry.
executor: slurm
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60

# These two work with and without an accounting database. If your site wants an account, remove
# the second and set slurm_account below.
slurm-status-command: squeue
slurm-no-account: true
# default-resources:
#   slurm_account: my-account
#   slurm_partition: cpu

# An encode job asks for one GPU, unless its model is `pixels` or the device is `cpu`.
# set-resources:
#   encode:
#     slurm_partition: gpu

# Jobs of a few seconds share an allocation. A group holds one model on one data set, so that a
# failure does not take another model's results with it.
groups:
  accuracy: measure
  factorization: measure
  orthogonality: measure
  rank: measure
  summarise: measure
  tables: report
  figures: report
  html_report: report
