import importlib.util
import json
import re
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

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


def planning(module):
    """A module of composcope.planning, from this copy and without the package's dependencies."""
    alias = f"_composcope_{abs(hash(PACKAGE))}"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, PACKAGE / "__init__.py")
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return import_module(f"{alias}.planning.{module}")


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
    settings = planning("config").load_config(config, defaults, schema, workflow.configfiles)
    return planning("plan").Plan(settings)


@explaining("composcope error:")
def protect(*paths):
    """Stop before Snakemake removes an output that holds the user's own work."""
    planning("tidying").LEDGER.check(map(Path, paths))


PLAN = make_plan()
JOBS = planning("jobs").Jobs(PACKAGE, PLAN.config["store"])
EVALUATION = PLAN.config["evaluation"]
EMBEDDINGS = "results/embeddings/{dataset}/{model}.h5"
PROBES = "results/probes/{dataset}/{model}/{evaluation}.h5"
PROMPTS = "results/.state/text/{dataset}/{model}.json"
IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
CORES = planning("machine").available_cores()
GPUS = planning("machine").usable_gpus(PLAN.config["embedding"]["device"])
# `--cores 8` on a 2-core machine must not start 8 threads, nor two encoders on one GPU.
workflow.register_resource("local_threads", CORES)
workflow.register_resource("local_encoders", GPUS or CORES)


def on_this_machine():
    """The executor is unknown while the Snakefile is read, so only rules' functions may ask."""
    return workflow.local_exec or workflow.dryrun


def stamp(stage, rule=None):
    """The input that makes a job run again when its params or its code change."""
    return JOBS.stamp(stage, lambda: getattr(rules, rule or stage).rule)


def command(wildcards, input, output):
    """A function of `input`, so that moving the project is no reason to run again."""
    python = "python" if IN_CONDA else sys.executable
    job = JOBS.description(wildcards, input, output)
    return [python, "-P", str(PACKAGE / "stages" / "launch.py"), job]


def subset(settings, only, but):
    return {key: settings[key] for key in only or settings if key in settings and key not in but}


def dataset_keys(*only, but=()):
    return lambda wildcards: subset(PLAN.dataset(wildcards), only, but)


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
        if workflow.is_main_process:
            protect(folder)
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


def with_stamps(*paths):
    """For a target. A missing stamp forces its job only if the target asks for that stamp too."""
    return [*paths, *JOBS.stamps(paths), PLAN.config_stamp()]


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


onstart:
    if workflow.local_exec:
        # The limit on jobs a second is for clusters. Its timers pile up, one for each job, and
        # take a quarter of a core in a long run.
        workflow.scheduler.job_rate_limiter = None
    planning("tidying").set_aside_outdated(
        {path: JOBS.stamps([path]) for path in RESULTS}
        | dict.fromkeys(CAPTION_MAPS, JOBS.stamps(["results/metrics.csv"]))
    )


onerror:
    repeat_errors()


onsuccess:
    repeat_warnings()
