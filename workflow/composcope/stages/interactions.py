"""The pairs of concepts that interact, and the combinations that fit worst."""

from composcope.datasets.describe import thumbnail
from composcope.evaluation.interactions import measure_interactions
from composcope.evaluation.sample import Sample
from composcope.files.archive import open_archive
from composcope.files.atomic import changed_while_read
from composcope.files.labelled import open_embeddings
from composcope.results import Results
from composcope.stages.job import Job
from composcope.stages.measuring import measure_sample


def run(job: Job) -> None:
    def measure(sample: Sample) -> Results:
        results = measure_interactions(sample)
        if (worst := results.tables.get("worst_combinations")) is not None:
            # The embeddings record their images' digest, so the key covers these too.
            with open_archive(job.path("dataset")) as archive:
                with open_embeddings(job.path("embeddings")) as file:
                    embedded = file.provenance.get("images_digest", archive.images_digest())
                if embedded != archive.images_digest():
                    raise changed_while_read(job.path("dataset"))
                worst["image"] = [archive.labels.images[row] for row in worst["row"]]
                worst["png"] = [
                    thumbnail(archive, row) if archive.digests else "" for row in worst["row"]
                ]
        return results

    measure_sample(job, measure)
