"""`composcope init` and `composcope run`."""

import logging
import re
import sys
from argparse import Namespace
from pathlib import Path

_NO_STAGES = ("all", "default", "embeddings", "metrics", "fetch")


class BriefLog(logging.Filter):
    """On Snakemake's logger: names each stage as it begins, and holds back all but its errors."""

    def __init__(self) -> None:
        super().__init__()
        self.held_back: list[str] = []
        self.share_done = 0.0
        self._begun = set(_NO_STAGES)

    def filter(self, record: logging.LogRecord) -> bool:
        facts = vars(record)
        if facts.get("event") == "job_info" and facts["rule_name"] not in self._begun:
            self._begun.add(stage := facts["rule_name"])
            print(f"{self.share_done:4.0%}  {stage.replace('_', ' ')}", file=sys.stderr)
        elif facts.get("event") == "progress":
            self.share_done = facts["done"] / facts["total"]
        elif facts.get("event") == "job_error":
            print(f"Failed: {facts['rule_name']}. See {', '.join(facts['log'])}.", file=sys.stderr)
        elif record.getMessage().startswith("Nothing to be done"):
            print("Nothing to be done: the results are up to date.", file=sys.stderr)
            self.share_done = 1
        elif record.levelno < logging.WARNING:
            self.held_back.append(record.getMessage())
        else:
            # This one only repeats the job's long command.
            return "CalledProcessError" not in record.getMessage()
        return False


_TEMPLATE = """\
# Settings for `composcope run`. They are merged over the defaults, and a misspelt key is an error.
# Paths are relative to the folder that you run in.

run:
  # Built in: sprites, digits, scenes, cards, dsprites, mpi3d, pug-animals, shapes3d; and the
  # sentences phrases and captions. Or yours, from below.
  datasets: [sprites]
  # Built in: dinov2-s, resnet18, resnet50, vit-b16, siglip-b16, siglip2-b16, clip-b32, clip-l14,
  # openclip-l14, siglip-l16, siglip2-l16. For sentences: minilm, distilgpt2, bag-of-words.
  # For sounds: whisper-tiny, log-mel.
  # Keep the two controls, random-b32 and pixels: a score means little without them.
  models: [dinov2-s, random-b32, pixels]
  # Probes: logistic, additive, lda, adam, text. Scorings: held_out, paper.
  evaluations:
    - {probe: logistic, scoring: held_out}
  # Also: shapes and retrieval; and theory, circles, table1 and signature_claims, on made-up data.
  experiments: [desiderata, interactions]

# Examples. An entry does nothing until `run` names it.
datasets:
  # Images with a CSV, TSV, Parquet or xlsx table, whose paths are relative to the table.
  my-table: {kind: table, labels: images/labels.csv, image_column: file, concepts: [colour, pose]}
  # Images that are labelled by their paths.
  my-folder: {kind: folder, path: images, pattern: "{object}/{colour}_{pose}.png"}
  # Vectors from anywhere, one row for each row of the table.
  my-vectors: {kind: embeddings, embeddings: vectors.npy, labels: labels.csv}

models:
  my-clip: {backend: open_clip, name: ViT-B-32, pretrained: checkpoints/epoch_9.pt}
  my-layers: {backend: transformers, name: facebook/dinov2-small, layers: [3, 6, 9, 12]}

# auto takes CUDA, then MPS, then the CPU.
embedding: {device: auto, batch_size: auto}

# Where finished work is kept. Several folders may share one store.
store: store
"""


def run_init(arguments: Namespace) -> int:
    if CONFIG.exists():
        raise ValueError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_text(_TEMPLATE, encoding="utf-8")
    print(f"Wrote {CONFIG}. Edit it, then run: composcope run")
    return 0


CONFIG = Path("composcope.yaml")
# With these options, Snakemake's own output is what the user has asked for.
_ASK_FOR_OUTPUT = (
    "dryrun",
    "verbose",
    "printshellcmds",
    "lint",
    "report",
    "unlock",
    "touch",
    "until",
    "omit_from",
)


def workflow_root() -> Path:
    """A wheel holds the workflow inside the package; in a clone it lies around it."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]


def snakemake_arguments(passed: list[str]) -> list[str]:
    root = workflow_root()

    def given(pattern: str) -> bool:
        return any(re.match(pattern, argument) for argument in passed)

    # Ours come first and end with an option of one value, so that a target is not taken for a file.
    own = []
    if CONFIG.exists() and not given("--configfile"):
        own += ["--configfile", str(CONFIG.absolute())]
    if not given(r"-[cj]|--(cores|jobs|profile|executor)\b"):
        own += ["--cores", "all"]
    own += ["--snakefile", str(root / "Snakefile")]
    if not given("--workflow-profile"):
        own += ["--workflow-profile", str(root / "profiles" / "default")]
    for index, argument in enumerate(passed[1:], start=1):
        shipped = root / "profiles" / argument
        if passed[index - 1] == "--profile" and not Path(argument).exists() and shipped.is_dir():
            passed = [*passed[:index], str(shipped), *passed[index + 1 :]]
    return [*own, *passed]


def run_workflow(arguments: Namespace) -> int:
    from snakemake.cli import get_argument_parser, main

    passed = [word for word in arguments.passed if word != "--full-log"]
    options, log = get_argument_parser().parse_args(passed), BriefLog()
    wants_output = options.quiet is not None or any(vars(options)[name] for name in _ASK_FOR_OUTPUT)
    brief = passed == arguments.passed and not wants_output
    results = Path(options.directory or ".", "results").absolute()
    if brief:
        logging.getLogger("snakemake.logging").addFilter(log)
    try:
        main(snakemake_arguments(passed))
    except SystemExit as end:
        if end.code:
            print("For all of the output, add --full-log." * brief, file=sys.stderr)
            return 1
    if log.share_done < 1:
        # No jobs were to be run, as with --list-rules, so this output is what was asked for.
        print(*log.held_back, sep="\n", file=sys.stderr)
    elif set(options.targets or ()) <= {"all", "default"}:
        _print_findings(results)
    return 0


def _print_findings(results: Path) -> None:
    from composcope.core.results import of_dataset
    from composcope.io.results import read_results
    from composcope.report.findings import findings

    tables = read_results(results / ".state" / "summary.json").tables
    for dataset in tables["datasets"]["dataset"]:
        print(f"\nThe verdict on {dataset}")
        print(findings(of_dataset(tables, dataset)).as_text())
    print(f"\nReport: {results / 'report.html'}")
