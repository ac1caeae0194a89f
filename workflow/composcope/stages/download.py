"""Download a public data set, or find its local copy, and verify it."""

from pathlib import Path

from composcope.datasets.download import download, local_files, verified_digest
from composcope.datasets.readers import read_source
from composcope.declarations.datasets import publication
from composcope.declarations.settings import DatasetSettings
from composcope.files.atomic import write_json
from composcope.stages.job import Job


def run(job: Job, dataset: DatasetSettings) -> None:
    source = publication(dataset)
    if "path" in dataset:
        files = local_files(source, Path(dataset["path"]))
        job.watch(files + [files[0].parent] * (len(files) > 1))
        digests = {path: verified_digest(path, source, path, job.store) for path in files}
    else:
        digests = download(source, job.store)
        job.watch(digests)
        job.uses(digests)
    # Checks the structure now, on the machine that could fetch the files again.
    try:
        read_source(dataset, list(digests))
    except ValueError:
        if source.by_content and "path" not in dataset:
            for path in digests:
                path.unlink()
        raise
    write_json(job.path("output"), {str(path): digest for path, digest in digests.items()})
