"""Run any declared analysis."""

from pathlib import Path
from typing import Any

import numpy as np

from composcope.common.results import Results
from composcope.datasets.describe import shown
from composcope.declarations.analyses import BY_NAME
from composcope.declarations.entries import load
from composcope.evaluation.running import Evaluation, measure, sample_for
from composcope.files.archive import open_archive
from composcope.files.atomic import changed_while_read
from composcope.files.labelled import open_embeddings
from composcope.files.probes import read_trials
from composcope.files.results import read_results, write_csv, write_results
from composcope.stages.job import Job
from composcope.stages.probes import open_sample, read_prompts


def run(job: Job, **settings: Any) -> None:
    analysis = BY_NAME[job.stage]

    def build(folder: Path) -> None:
        if analysis.needs == "nothing":
            results = load(analysis.run)(**settings)
            write_csv(folder / "table", results.tables[analysis.tables[0]])
        elif analysis.needs == "sample":
            if job.paths("verdict"):
                settings["verdict"] = read_results(job.path("verdict"))
            for path in job.paths("captions"):
                with np.load(path) as file:
                    if len(file["index"]):
                        settings["caption_embeddings"] = file["vectors"][file["index"]]
            with open_sample(job) as sample:
                if job.paths("text"):
                    settings["text_embeddings"] = read_prompts(job, sample)
                results = measure(analysis, sample, **settings)
        else:
            protocol, trials = read_trials(job.path("probes"))
            with open_sample(job) as sample:
                evaluation = Evaluation(sample_for(protocol, sample), protocol, trials)
                results = evaluation.measure(analysis, **settings)
        if job.paths("dataset"):
            _add_images(job, results)
        write_results(folder / "output", results)

    job.cached(build, ["embeddings", "probes", "text", "pair_text", "verdict", "captions"])


def _add_images(job: Job, results: Results) -> None:
    """Give each table that has a `row` column that row's item."""
    with (
        open_archive(job.path("dataset")) as archive,
        open_embeddings(job.path("embeddings")) as file,
    ):
        # The key covers the images only through the digest that the embeddings record.
        digest = archive.images_digest()
        if file.provenance.get("images_digest", digest) != digest:
            raise changed_while_read(job.path("dataset"))
        for table in results.tables.values():
            if "row" in table:
                for column, cells in shown(archive, table["row"].tolist()).items():
                    table[column] = cells
