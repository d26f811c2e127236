"""Many runs at once. Hydra's launchers do the scheduling: joblib here, submitit on Slurm."""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from time import strftime

import joblib
import torch
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode

from rotoc_torchrl.envs.clips import find_clips
from rotoc_torchrl.envs.control import find_task
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.tasks import PAPER_TASKS
from rotoc_torchrl.training import building, compose, cost, files, process
from rotoc_torchrl.training.config import OWN_SIMULATOR, RunConfig, flatten
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.jobs import Job, LocalJob

LAUNCHER_OVERRIDE = re.compile(r"[+~]*hydra[./]")
BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
JOBS_KEY = "hydra.launcher.n_jobs"
SLURM_DEFAULTS = [
    "hydra.launcher.timeout_min=720",
    "hydra.launcher.max_num_timeout=100",
    "hydra.launcher.cpus_per_task=2",
]


def expand(
    overrides: Sequence[str], config_dir: str | None = None
) -> tuple[list[RunConfig], list[str]]:
    """The runs that `rotoc train -m <overrides>` describes, and the overrides of the launcher."""
    launcher = [item for item in overrides if LAUNCHER_OVERRIDE.match(item)]
    own = [compose.quote_path(item) for item in overrides if item not in launcher]
    try:
        with compose.hydra_context():
            loader = GlobalHydra.instance().config_loader()
            parsed = OverridesParser.create(loader).parse_overrides(own)
            (jobs,) = BasicSweeper.split_arguments(parsed, None)
    except HydraException as error:
        raise compose.explain(error, own) from None
    if config_dir is not None:
        for job in jobs:
            _check_sets_no_launcher(job, config_dir)
    swept = [item.key_or_group for item in parsed if item.is_sweep_override()]
    return [named_run(job, swept, config_dir) for job in jobs], launcher


def named_run(
    overrides: Sequence[str], varied: Sequence[str], config_dir: str | None = None
) -> RunConfig:
    """One run of many, in a folder of its own.

    The usual name gains each `varied` key that is not at its default, so that sweeps share their
    default runs. A `run_dir` without `${...}` is the parent of those folders.
    """
    default = compose.run_dir_pattern()
    with compose.composed(overrides, config_dir) as tree:
        config, pattern = compose.resolve(tree), compose.run_dir_pattern(tree)
        if "${" not in pattern:
            tree.run_dir = default
            folder = str(Path(config.run_dir, Path(tree.run_dir).name))
        elif pattern == default:
            folder = config.run_dir
        else:
            return config
    extra = [key for key in varied if key not in (*compose.CHOICE_KEYS, "run_dir")]
    # The last override of a key is the varied one. An earlier one is the user's own default.
    last = {compose.key_of(item): place for place, item in enumerate(overrides)}
    others = [item for place, item in enumerate(overrides) if place not in map(last.get, extra)]
    usual = compose.compose_config(others, config_dir) if extra else config
    values, defaults = flatten(config.model_dump()), flatten(usual.model_dump())
    for key in sorted(extra):
        if values.get(key) != defaults.get(key):
            folder += f"-{key.removeprefix('agent.')}_" + re.sub(r"[^\w.-]+", "_", str(values[key]))
    return config.replace(run_dir=folder)


def pending(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """The runs that have not finished. Bad input in any of them stops them all, now."""
    for folder, count in Counter(config.run_dir for config in configs).items():
        if count > 1:
            raise RotocError(f"{count} runs of the sweep would share run_dir={folder}")
    checked = [building.checked(config) for config in configs]
    for config in checked:
        RunFolder(config.run_dir).check_usable(config)
    return [c for c in checked if not RunFolder(c.run_dir).has_finished(c)]


def parallel_jobs(configs: Sequence[RunConfig], launcher: Sequence[str]) -> int:
    """How many runs share this machine: one per GPU, or else one per core while memory lasts."""
    chosen = compose.last_value(launcher, JOBS_KEY, default="-1")
    if chosen != "-1":
        if not chosen.isdigit() or int(chosen) < 1:
            raise RotocError(f"{JOBS_KEY}={chosen}: expected a number of runs, at least 1")
        return int(chosen)
    if _gpus(configs):
        return min(len(configs), _gpus(configs))
    fitting = process.free_memory() // max(map(cost.memory_bytes, configs))
    cores = joblib.cpu_count() // max(config.threads or 1 for config in configs)
    return max(1, min(len(configs), cores, fitting))


def thread_share(jobs: int) -> int:
    """The threads of a run that sets none, when `jobs` runs share this machine."""
    return max(1, joblib.cpu_count() // jobs)


def launch(configs: Sequence[RunConfig], launcher: Sequence[str] = ()) -> None:
    """Finish every run. One that fails leaves the others going, and is named at the end."""
    todo = pending(configs)
    if not todo:
        print(f"All {len(configs)} runs are finished.", file=sys.stderr)
        return
    kind = compose.last_value(launcher, "hydra/launcher", default="joblib")
    slots = parallel_jobs(todo, launcher) if kind == "joblib" else 1
    _check_sources(todo, renders_here=not kind.startswith("submitit"))
    print(f"{len(configs) - len(todo)} of {len(configs)} runs are finished.", file=sys.stderr)
    sweeps = Path(todo[0].run_dir).expanduser().resolve().parent / ".sweeps"
    with files.writing(sweeps):
        sweeps.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=strftime("%Y-%m-%d_%H-%M-%S_"), dir=sweeps))
    defaults = [f"hydra/launcher={kind}", f"hydra.sweep.dir={compose.literal(str(folder))}"]
    for number, config in enumerate(todo):
        files.write_json(folder / f"{number}.json", config.model_dump())

    if kind.startswith("submitit"):
        defaults += SLURM_DEFAULTS
        outcomes = _run_launcher(Job(folder), todo, [*defaults, *launcher])
    else:
        if kind == "joblib":
            defaults += [f"{JOBS_KEY}={slots}", "hydra.launcher.batch_size=1"]
        job = LocalJob(folder, slots, _gpus(todo), threads=thread_share(slots))
        with process.deferred_signals(on_signal=job.stop_file.touch) as stop:
            outcomes = _run_launcher(job, todo, [*defaults, *launcher])
        stop.check()
    failures = [f"  {c.run_dir}: {why}" for c, why in zip(todo, outcomes, strict=True) if why]
    if failures:
        raise RotocError("\n".join([f"{len(failures)} of {len(configs)} runs failed:", *failures]))
    print(f"All {len(configs)} runs are finished.", file=sys.stderr)


def _check_sets_no_launcher(overrides: Sequence[str], config_dir: str) -> None:
    """Only the command line reaches the launcher, so these runs would start on this machine."""
    with compose.composed(overrides, config_dir, with_hydra=True) as tree:
        if tree.hydra.launcher != {"_target_": BASIC_LAUNCHER}:
            raise RotocError(
                f"a config in {config_dir} sets the launcher: "
                "give hydra/launcher= and hydra.launcher.<key>= on the command line instead"
            )


def _check_sources(configs: Sequence[RunConfig], renders_here: bool) -> None:
    """Find the clips and the tasks now, rather than fail in every run that names them."""
    sources = {str(s): s for c in configs for s in (c.videos, c.evaluation_videos) if s}
    for source in sources.values():
        find_clips(source)
    # Listing the tasks needs OpenGL, which a cluster's login node may lack.
    tasks = {c.task for c in configs if c.simulator == OWN_SIMULATOR and renders_here}
    for task in tasks - PAPER_TASKS.keys():
        find_task(task)


def _run_launcher(job: Job, configs: Sequence[RunConfig], overrides: list[str]) -> list[str]:
    with compose.hydra_context():
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            tree = hydra.compose_config("config", overrides, RunMode.MULTIRUN)
        except HydraException as error:
            raise RotocError(" ".join(str(error).split("\n")[:2])) from None
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(hydra.config_loader, Callbacks(tree)),
            task_function=job,
            config=tree,
        )
        labels = [[f"run_dir={compose.literal(config.run_dir)}"] for config in configs]
        try:
            return [result.return_value for result in launcher.launch(labels, 0)]
        except RuntimeError as error:
            # submitit gives up waiting at the first job that Slurm ends, and cancels nothing.
            left = [c.run_dir for c in configs if not RunFolder(c.run_dir).has_finished(c)]
            raise RotocError(
                f"the launcher stopped: {str(error).strip().splitlines()[0]}\n"
                f"Its logs are in {job.folder}. Not finished yet: {', '.join(left)}"
            ) from None


def _gpus(configs: Sequence[RunConfig]) -> int:
    shared_out = all(config.device in ("auto", "cuda") for config in configs)
    return torch.cuda.device_count() if shared_out else 0
