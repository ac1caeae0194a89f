"""`composcope init` and `composcope run`."""

import logging
import re
import sys
from argparse import Namespace
from pathlib import Path

CONFIG = Path("composcope.yaml")
# These rules are not announced.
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
        event = facts.get("event")
        if event == "job_info" and facts["rule_name"] not in self._begun:
            stage = facts["rule_name"]
            self._begun.add(stage)
            print(f"{self.share_done:4.0%}  {stage.replace('_', ' ')}", file=sys.stderr)
        elif event == "progress":
            self.share_done = facts["done"] / facts["total"]
        elif event == "job_error":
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
    """Write a commented config into the working directory."""
    if CONFIG.exists():
        raise ValueError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_text(_TEMPLATE, encoding="utf-8")
    print(f"Wrote {CONFIG}. Edit it, then run: composcope run")
    return 0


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
    """Return the folder of the Snakefile: inside the package in a wheel, around it in a clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]


def snakemake_arguments(passed: list[str]) -> list[str]:
    """Return Snakemake's command line: our defaults, then what the user has `passed`."""
    root = workflow_root()

    def was_passed(pattern: str) -> bool:
        return any(re.match(pattern, argument) for argument in passed)

    # Ours come first and end with an option of one value, so that a target is not taken for a file.
    defaults = []
    if CONFIG.exists() and not was_passed("--configfile"):
        defaults += ["--configfile", str(CONFIG.absolute())]
    if not was_passed(r"-[cj]|--(cores|jobs|profile|executor)\b"):
        defaults += ["--cores", "all"]
    defaults += ["--snakefile", str(root / "Snakefile")]
    if not was_passed("--workflow-profile"):
        defaults += ["--workflow-profile", str(root / "profiles" / "default")]
    return defaults + _with_shipped_profiles(passed, root / "profiles")


def _with_shipped_profiles(passed: list[str], profiles: Path) -> list[str]:
    """Return the arguments with a shipped profile's name replaced by its path.

    A file or folder of the user's with that name comes first.
    """
    arguments = list(passed)
    for index in range(1, len(arguments)):
        name = arguments[index]
        names_a_profile = arguments[index - 1] == "--profile"
        if names_a_profile and not Path(name).exists() and (profiles / name).is_dir():
            arguments[index] = str(profiles / name)
    return arguments


def run_workflow(arguments: Namespace) -> int:
    """Run Snakemake, print the findings of a whole run, and return the exit status."""
    from snakemake.cli import get_argument_parser, main

    passed = [word for word in arguments.passed if word != "--full-log"]
    options = get_argument_parser().parse_args(passed)
    wants_output = options.quiet is not None or any(vars(options)[name] for name in _ASK_FOR_OUTPUT)
    brief = "--full-log" not in arguments.passed and not wants_output
    log = BriefLog()
    results = Path(options.directory or ".", "results").absolute()
    if brief:
        logging.getLogger("snakemake.logging").addFilter(log)
    try:
        main(snakemake_arguments(passed))
    except SystemExit as end:
        if end.code:
            hint = "For all of the output, add --full-log." if brief else ""
            print(hint, file=sys.stderr)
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
