# A template for other schedulers, here filled in for PBS Pro. It has not been run on a cluster.
# It needs: pip install snakemake-executor-plugin-cluster-generic
executor: cluster-generic
cluster-generic-submit-cmd: >-
  qsub -V -N {rule}
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
  -l walltime=$(({resources.runtime} * 60))
# Without this, Snakemake would wait for ever for a job that the scheduler has killed.
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: qdel
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60

default-resources:
  gpu: 0
