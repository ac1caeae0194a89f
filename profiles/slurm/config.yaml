# snakemake --profile profiles/slurm. Copy this folder to set your site's partitions and account.
# Each rule estimates its own memory and time from its input, and asks for more on each retry.
executor: slurm
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60

# squeue works with and without an accounting database, but soon forgets a finished job. The
# executor turns to sacct if that happens within three first waits. With 65 s, that covers its
# longest wait between two polls, which is 180 s.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 65

# Set the account if you have several. Without one, the executor tries to guess.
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
