"""What the stages that measure embeddings share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from composcope.evaluation.protocol import Protocol, Trial
from composcope.evaluation.sample import Sample
from composcope.evaluation.views import View, view_trials
from composcope.files.labelled import open_embeddings
from composcope.files.probes import read_trials
from composcope.files.results import write_results
from composcope.results import Results
from composcope.stages.job import Job


@contextmanager
def open_sample(job: Job, normalise: bool = False) -> Iterator[Sample]:
    with open_embeddings(job.path("embeddings")) as file:
        yield Sample(file.vectors, file.labels.space, file.labels.codes, normalise)


def measure_trials(job: Job, measure: Callable[[Sample, list[Trial], Protocol], Results]) -> None:
    def build(folder: Path) -> None:
        protocol, trials = read_trials(job.path("probes"))
        with open_sample(job, protocol.normalises) as sample:
            results = measure(sample, trials, protocol) if trials else Results()
        labelled = results.labelled(probe=protocol.probe, scoring=protocol.scoring)
        write_results(folder / "output", labelled)

    job.cached(build, ["embeddings", "probes"])


def measure_views(job: Job, measure: Callable[[Sample, Sequence[View]], Results]) -> None:
    def of_trials(sample: Sample, trials: list[Trial], protocol: Protocol) -> Results:
        return measure(sample, view_trials(sample, trials, protocol.scoring))

    measure_trials(job, of_trials)


def measure_sample(job: Job, measure: Callable[[Sample], Results]) -> None:
    def build(folder: Path) -> None:
        with open_sample(job) as sample:
            write_results(folder / "output", measure(sample))

    job.cached(build, ["embeddings"])
