import importlib.util
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from snakemake.exceptions import WorkflowError
from snakemake.settings.types import DeploymentMethod


def locate():
    """The folder of config/ and envs/, and the package, in a clone or in an installed wheel."""
    root = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).resolve().parents[1]
    if (root / "workflow" / "composcope").is_dir():
        return root, root / "workflow" / "composcope"
    if root.name == "_bundle":
        return root, root.parent
    # A module from a git host brings only its rule files.
    if (installed := importlib.util.find_spec("composcope")) is None:
        raise WorkflowError("composcope error: as a remote module, it must also be installed.")
    package = Path(installed.origin).parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1], package


ROOT, PACKAGE = locate()
STARTED = time.time()


def module_of_package(name):
    """From this copy of the package, and without its dependencies."""
    alias = f"_composcope_{abs(hash(PACKAGE))}"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, PACKAGE / "__init__.py")
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return import_module(f"{alias}.{name}")


configs, plans, hashes, stamps = (
    module_of_package(f"pipeline.{name}") for name in ("config", "plan", "hashes", "stamps")
)


@contextmanager
def explaining(prefix):
    """Snakemake shows a traceback for any other kind of error."""
    try:
        yield
    except ValueError as error:
        raise WorkflowError(f"{prefix} {error}") from None


@explaining("composcope error in the config.")
def make_plan():
    defaults, schema = ROOT / "config/config.yaml", ROOT / "workflow/schemas/config.schema.yaml"
    settings = configs.load_config(config, defaults, schema, workflow.configfiles)
    return plans.Plan(settings)


module_of_package("pipeline.slurm").guard_against_outages()
PLAN = make_plan()
LEDGER = module_of_package("io.ledger").Ledger(Path("results"), PLAN.input_paths())
EVALUATION = PLAN.config["evaluation"]
EMBEDDINGS = "results/embeddings/{dataset}/{model}.h5"
PROBES = "results/probes/{dataset}/{model}/{evaluation}.h5"
PROMPTS = "results/.state/text/{dataset}/{model}.json"
TEXT_VECTORS = "results/.state/text/{dataset}/{model}.npz"
VERDICT = "results/.state/measured/{dataset}/{model}/pairs.json"
IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
CORES = plans.available_cores()
GPUS = plans.usable_gpus(PLAN.config["embedding"]["device"])
# `--cores 8` on a 2-core machine must not start 8 threads, nor two encoders on one GPU.
workflow.register_resource("local_threads", CORES)
workflow.register_resource("local_encoders", GPUS or CORES)


def on_this_machine():
    """The executor is unknown while the Snakefile is read, so only rules' functions may ask."""
    return workflow.local_exec or workflow.dryrun


@cache
@explaining("composcope error:")
def current_stamps():
    """The stamps for embedding and for analysis. A new one for embedding renews both."""
    settings = {"embedding": PLAN.embedding_config(), "analysis": PLAN.config}
    planned = {kind: stamps.fingerprint(kind, own) for kind, own in settings.items()}
    if not workflow.is_main_process:
        if not all(found := [stamps.latest(*each) for each in planned.items()]):
            raise ValueError("The code or the config has changed since this run began.")
        return found
    # Anything but a real run, such as a dry run, must leave results/ as it is.
    runs = workflow.execution_settings is not None and not workflow.dryrun
    outdated = bool(LEDGER.in_the_way(map(Path, RESULTS)))
    if runs:
        LEDGER.clear_the_way(map(Path, RESULTS))
    found = []
    for each in planned.items():
        outdated = outdated or not (stamp := stamps.current(*each))
        if outdated:
            stamp = stamps.renew(*each, stamps.STAMPS if runs else Path(scratch_folder().name))
        found.append(stamp)
    return found


@cache
def scratch_folder():
    return TemporaryDirectory()


def embedding_stamp(wildcards):
    return str(current_stamps()[0])


def analysis_stamp(wildcards):
    return str(current_stamps()[1])


@cache
def code_of(module):
    return hashes.code_hash(hashes.SCOPES[module].files())


def job(module, stage, **settings):
    """The command that runs a stage of a module in `pipeline`. A setting may be a function of the
    wildcards. The command is a function of `input`, so moving the project starts no job."""

    def command(wildcards, input, output):
        files = {"output" if name == "main" else name: path for name, path in output.items()}
        description = {
            "stage": stage,
            "module": module,
            "code": code_of(module),
            "settings": {
                name: value(wildcards) if callable(value) else value
                for name, value in settings.items()
            },
            "wildcards": dict(sorted(wildcards.items(), key=lambda item: item[0] == "evaluation")),
            "paths": {
                name: [paths] if isinstance(paths, str) else [*paths]
                for name, paths in (*input.items(), *files.items())
            },
            "outputs": [*files],
            "store": PLAN.config["store"],
        }
        launch = ["python" if IN_CONDA else sys.executable, "-P", PACKAGE / "pipeline/launch.py"]
        return [*map(str, launch), json.dumps(description, ensure_ascii=False)]

    return command


def subset(settings, only, but):
    return {key: settings[key] for key in only or settings if key in settings and key not in but}


def dataset_keys(*only, but=()):
    return lambda wildcards: subset(PLAN.dataset(wildcards), only, but)


FIT_OPTIONS = [
    name
    for name, option in module_of_package("registry.settings").OPTIONS.items()
    if option.for_fit
]


def dataset_key(key, default=None):
    return lambda wildcards: PLAN.dataset(wildcards).get(key, default)


def model_keys(*only):
    """A model's own keys override those under `embedding`."""
    return lambda wildcards: subset(
        PLAN.config["embedding"] | PLAN.model(wildcards).settings, only, ()
    )


def model_key(key, default=None):
    return lambda wildcards: model_keys(key)(wildcards).get(key, default)


def analysis_cores(wildcards):
    """Half of this machine at most: two such jobs side by side beat one with twice the threads."""
    return min(4, max(1, CORES // 2)) if on_this_machine() else 4


def encoder_cores(wildcards):
    """Each GPU of this machine gets its share of all cores, to feed it."""
    return max(1, min(CORES, workflow.cores) // (GPUS or 1)) if on_this_machine() else 8


def cluster_gpus(wildcards):
    return int(PLAN.needs_gpu(wildcards))


def own_threads(wildcards, threads):
    return threads * on_this_machine()


def own_encoder(wildcards):
    return int(on_this_machine())


def memory(base, per_input=0):
    """MB, from the size of the inputs. Each retry gets more."""
    return lambda wildcards, input, attempt: int(
        attempt * (base + (per_input and per_input * input.size_mb))
    )


def minutes(base, per_input_gb=0):
    return lambda wildcards, input, attempt: int(
        attempt * (base + (per_input_gb and per_input_gb * input.size_mb / 1000))
    )


embedding_jobs = dataset_key("embedding_jobs", 1)


def encoder_minutes(wildcards, input, attempt):
    """Allows for 20 images a second: a large model in float32 on an older GPU."""
    images = json.loads(Path(input.images).read_text())["images"]
    return int(attempt * (15 + images / embedding_jobs(wildcards) / 20 / 60))


def probe_minutes(wildcards, input, attempt):
    return minutes(10, PLAN.probe(wildcards).minutes_per_gb)(wildcards, input, attempt)


def guarding(folder, resource):
    """Snakemake asks for a job's resources just before it empties the job's folder. So this
    catches a file that was put there while the run was going on."""

    def checked(wildcards, input, attempt):
        if workflow.is_main_process and not workflow.dryrun:
            with explaining("composcope error:"):
                LEDGER.clear_the_way([Path(folder)])
        return resource(wildcards, input, attempt)

    return checked


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def only_if(is_needed, pattern):
    return lambda wildcards: expand(pattern, **wildcards) if is_needed(wildcards) else []


def encoded_parts(wildcards):
    return expand(
        "results/.state/encoded/{dataset}/{model}/{part}.json",
        dataset=wildcards["dataset"],
        model=PLAN.model(wildcards).encoder,
        part=range(embedding_jobs(wildcards)),
    )


def model_results(wildcards):
    pattern = "results/.state/measured/{dataset}/{model}/{name}.json"
    return expand(pattern, name=PLAN.analyses_of(wildcards), **wildcards)


def for_each_pair(pattern, scenes=(False, True)):
    pairs = [{"dataset": dataset, "model": model} for dataset, model in PLAN.pairs]
    return [pattern.format(**pair) for pair in pairs if PLAN.has_scenes(pair) in scenes]


def repeat_errors():
    """Say last what went wrong, since Snakemake's own account of a failure buries it."""
    messages = {}
    for log in sorted(Path("results", "logs").rglob("*.log")):
        if log.stat().st_mtime >= STARTED - 1:
            text = log.read_text(encoding="utf-8", errors="replace")
            _, prefix, message = text.rpartition("\ncomposcope error")
            if prefix:
                messages[prefix + message] = None
    print(*messages, sep="", end="", file=sys.stderr)


def repeat_warnings():
    summary = Path("results", ".state", "summary.json")
    if summary.exists():
        for warning in json.loads(summary.read_text(encoding="utf-8"))["warnings"]:
            print(f"composcope warning: {warning}", file=sys.stderr)


wildcard_constraints:
    dataset=r"[^/]+",
    model=r"[^/]+",
    evaluation=r"[a-z]+-[a-z_]+",
    part=r"\d+",


@explaining("composcope error:")
def retire_outdated_results():
    """Done before the first job, so it holds after a run that fails or stops early too."""
    embedding, analysis = current_stamps()
    stamps.forget_all_but([embedding, analysis])

    def is_outdated(path):
        stamp = embedding if path.parts[1] in ("data", "embeddings") else analysis
        return path.stat().st_mtime_ns < stamp.stat().st_mtime_ns

    LEDGER.clear_the_way(filter(is_outdated, LEDGER.files()))
    if LEDGER.retire([*filter(is_outdated, LEDGER.files())]):
        print(
            "composcope: The last run's report, tables and figures are kept in results/earlier/.",
            file=sys.stderr,
        )


def check_slurm():
    """The executor may leave 180 s between two polls. It would wait for ever for a job that has
    left squeue meanwhile, unless it can ask the accounting database instead."""
    if getattr(workflow.executor_settings, "status_command", None) == "squeue":
        shown = subprocess.check_output(["scontrol", "show", "config"], text=True)
        age = int(re.search(r"^MinJobAge *= (\d+)", shown, re.M)[1])
        if 0 < age < 195 and "accounting_storage/slurmdbd" not in shown:
            raise WorkflowError(
                f"composcope error: this cluster keeps no accounts, and forgets a job {age} s "
                "after it ends, which Snakemake could miss. Ask for a MinJobAge of 195 or more."
            )


onstart:
    if workflow.local_exec:
        # The limit on jobs a second is for clusters. Its timers pile up, one for each job, and
        # take a sixth of a core or more in a long run.
        workflow.scheduler.job_rate_limiter = None
    check_slurm()
    retire_outdated_results()


onerror:
    repeat_errors()


onsuccess:
    repeat_warnings()
