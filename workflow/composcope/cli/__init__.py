"""The `composcope` command. It imports nothing heavy until a command runs."""

import argparse
import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from composcope import __version__
from composcope.registry.analyses import BY_DEFAULT, ON_REQUEST, PROBES, SCORINGS
from composcope.registry.settings import MATCHES, PRIORS
from composcope.util.loading import load
from composcope.util.messages import missing_extra

_COMMANDS = {
    "audit": "cli.audit:run_audit",
    "fit": "cli.readout:run_fit",
    "predict": "cli.readout:run_predict",
    "plan": "cli.plan:run_plan",
    "init": "cli.run:run_init",
    "run": "cli.run:run_workflow",
    "store": "cli.store:run_store",
}


def _named_number(example: str, text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        if name and math.isfinite(float(number)):
            return name, float(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} should look like {example}")


def _path(text: str) -> Path:
    """A shell leaves the `~` of `--labels=~/labels.csv` as it is."""
    return Path(text).expanduser()


def _assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign):
        raise argparse.ArgumentTypeError(f"{text!r} should look like colour=NA")
    return name, value


def _bins(text: str) -> tuple[str, int | list[float]]:
    name, _, bins = text.rpartition("=")
    try:
        if name:
            return name, [float(edge) for edge in bins.split(",")] if "," in bins else int(bins)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} should look like age=4 or age=0,18,65,120")


def _add_columns(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", help="of the labels, such as cp1250 (default: detected)")
    add(
        "--drop",
        type=_assignment,
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="leave out the rows with this label, which may be empty; may be repeated",
    )
    add(
        "--bin",
        type=_bins,
        action="append",
        default=[],
        metavar="COLUMN=BINS",
        help="a number of bins, or their edges, as in age=4 or age=0,18,65,120; may be repeated",
    )
    add(
        "--tags",
        type=_assignment,
        action="append",
        default=[],
        metavar="COLUMN=SEPARATOR",
        help="make a yes-or-no concept of each common tag, as in wears='|'; may be repeated",
    )
    add("--missing", choices=["refuse", "skip"], help="what to do at a blank (default: refuse)")
    add(
        "--literal",
        action="append",
        metavar="WORD",
        help="a word such as NA that is a real value, and no blank; may be repeated",
    )
    add("--concepts", nargs="+", metavar="COLUMN", help="default: all but those that identify rows")
    add(
        "--targets",
        nargs="+",
        action="extend",
        metavar="CONCEPT",
        help="the concepts to score or predict (default: all)",
    )
    add("--batch", metavar="COLUMN", help="the concept whose values will be new, such as a donor")
    add("--groups", metavar="COLUMN", help="the object, person or scene: no split divides one")
    add("--image-column", metavar="COLUMN", help="the column that names the images")
    add("--split", metavar="COLUMN", help="your own train, val and test rows")


def _add_layer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layer",
        type=int,
        help="the array is (rows, layers, dimensions): take this layer, counted from 0",
    )


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--labels",
        type=_path,
        help="CSV, TSV, JSON Lines, Parquet or xlsx (default: those in the embeddings' file)",
    )
    add(
        "--features",
        nargs="+",
        metavar="PATTERN",
        help="a table's columns to use, as in 'Cells_*'; '!Area' leaves one out (default: "
        "the numeric ones that have no other role)",
    )
    add(
        "--match",
        choices=MATCHES,
        help="position pairs the embeddings with the labels in order, whatever ids they have "
        "(default: auto, which uses ids)",
    )
    add("--seed", type=int, default=0, help="default: 0")
    add(
        "--priors",
        choices=PRIORS,
        help="the readout takes the values' training shares (data), or takes all to be equally "
        "likely, which is best for the worst group (default: auto)",
    )
    _add_layer(parser)
    _add_columns(parser)


def _add_plan(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", type=_path, help="a table of labels, or a file that holds them")
    _add_columns(parser)
    add("--budget", type=int, metavar="ROWS", help="to spread over the cells (default: 5 a cell)")
    add("--out", type=_path, help="the CSV file to write (default: print it)")
    add("--force", action="store_true", help="replace a file that exists")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("embeddings", type=_path)
    _add_inputs(parser)
    add("--key", help="the array to use, in a file that holds several")
    add("--out", type=_path, default=Path("model.h5"), help="default: model.h5")
    add(
        "--unlabelled",
        type=_path,
        metavar="FILE",
        help="embeddings without labels, drawn like those that will be predicted",
    )
    add("--export", type=_path, metavar="FILE", help="also write the readout as safetensors")
    add("--force", action="store_true", help="replace files that exist")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=_path, help="from composcope fit, or from results/readouts/")
    add("embeddings", type=_path)
    add("--key", help="the array to use, in a file that holds several")
    _add_layer(parser)
    batches = parser.add_mutually_exclusive_group().add_argument
    batches("--batch", metavar="COLUMN", help="the rows' batches, for a model fitted with --batch")
    batches("--one-batch", action="store_true", help="all rows are from one new batch")
    add("--probabilities", action="store_true", help="add a column such as colour=red per value")
    add("--out", type=_path, help="the CSV file to write (default: print it)")
    add("--force", action="store_true", help="replace a file that exists")


def _add_audit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_inputs(parser)
    add(
        "embeddings",
        nargs="+",
        type=_path,
        help="a table, h5ad, npy, npz, HDF5, safetensors, pt or mat; several are compared",
    )
    add(
        "--key",
        action="append",
        help="the array to use, in a file that holds several; repeat it to compare them",
    )
    add("--out", type=_path, help="the folder to write (default: audit, and without pictures)")
    add(
        "--experiments",
        nargs="+",
        choices=list(ON_REQUEST),
        default=BY_DEFAULT,
        metavar="NAME",
        help=f"among {', '.join(ON_REQUEST)} (default: interactions)",
    )
    add("--all", dest="experiments", action="store_const", const="all", help="all of those")
    add(
        "--layers",
        action="store_true",
        help="the array is (rows, layers, dimensions): score each layer, counted from 0",
    )
    add("--probe", choices=list(PROBES), default="logistic")
    add("--scoring", choices=SCORINGS, default="held_out")
    add("--folds", type=int, default=5, help="default: 5")
    add(
        "--train-share",
        type=float,
        default=0.9,
        help="of the combinations, under --scoring paper (default: 0.9)",
    )
    add("--shuffles", type=int, default=5, help="runs that give the chance levels (default: 5)")
    add(
        "--text-embeddings",
        type=_path,
        metavar="FILE",
        help="for --probe text: one array per concept",
    )
    add(
        "--circular",
        type=partial(_named_number, "angle=360"),
        action="append",
        default=[],
        metavar="COLUMN=PERIOD",
        help="measure this concept's error around a circle; may be repeated",
    )
    add(
        "--repair",
        type=lambda text: text.split(","),
        metavar="CONCEPT,CONCEPT",
        help="the pair for the benchmark of readouts (default: the one that the verdict names)",
    )
    add(
        "--objects",
        type=_assignment,
        action="extend",
        nargs="+",
        default=[],
        metavar="CONCEPT=COLUMN,COLUMN",
        help="measure binding in scenes of two objects, as in colour=colour_1,colour_2",
    )
    add("--ordered", action="store_true", help="the two objects' columns mean left and right, say")
    add("--caption-embeddings", type=_path, metavar="FILE", help="each scene's own caption")
    add("--no-repair", action="store_true", help="skip the benchmark of readouts and the forecast")
    add("--no-supports", action="store_true", help="with --all, skip the desiderata")
    add(
        "--control",
        action="append",
        default=[],
        metavar="NAME",
        help="treat this file as a control",
    )
    add("--json", action="store_true", help="print JSON instead of the summary")
    for side in ("under", "over"):
        text = f"exit with 1 if the metric is {side} this, or cannot be measured; may be repeated"
        add(
            f"--fail-{side}",
            type=partial(_named_number, "pair_transfer=0.7"),
            action="append",
            default=[],
            metavar="METRIC[:CONCEPT]=X",
            help=text,
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "composcope", description="Measure whether embeddings are sums of concept factors."
    )
    parser.add_argument("--version", action="version", version=f"composcope {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    _add_audit(command("audit", "audit embeddings that you have, and write a report"))
    _add_fit(command("fit", "fit a readout that is tuned for unseen pairs of values"))
    _add_predict(command("predict", "read the concepts of new embeddings with a fitted readout"))
    _add_plan(command("plan", "rank the pairs of values that are worth collecting next"))
    command("init", "write a commented composcope.yaml")
    run = command(
        "run", "run the workflow here, with composcope.yaml; other options go to Snakemake"
    )
    run.add_argument("--full-log", action="store_true", help="show all of Snakemake's output")
    store = command("store", "show the store's sizes, verify it, or prune what no result uses")
    store.add_argument("action", nargs="?", choices=["size", "verify", "prune"], default="size")
    store.add_argument("--store", type=_path, default=Path("store"), help="default: store")
    store.add_argument("--yes", action="store_true", help="delete; without it, prune only lists")
    store.add_argument(
        "--forget-missing", action="store_true", help="take results that cannot be found as gone"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0, 1 for a check that failed, or 2 for an error."""
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"] and words[1:] not in (["-h"], ["--help"]):
        arguments = argparse.Namespace(command="run", passed=words[1:])
    else:
        arguments = _parser().parse_args(words)
    try:
        return int(load(_COMMANDS[arguments.command])(arguments))
    except KeyboardInterrupt:
        return 130
    except ModuleNotFoundError as error:
        cause = missing_extra(error.name)
    except MemoryError:
        cause = "Out of memory. With --probe additive, npy and HDF5 files are read from disk."
    except (ValueError, OSError) as error:
        cause = str(error)
    print(f"composcope error: {cause}", file=sys.stderr)
    return 2
