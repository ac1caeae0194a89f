"""The second paper's Table 1 and figure 4."""

from composcope.experiments import table1
from composcope.stages.experimenting import run_experiment
from composcope.stages.job import Job


def run(job: Job) -> None:
    run_experiment(job, table1.run, "signatures/table1")
