"""Many runs at once. Hydra's launchers do the scheduling: joblib here, submitit on Slurm."""

import multiprocessing
import re
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import strftime

import joblib
import psutil
import torch
from filelock import FileLock, Timeout
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import building, compose, cost, files, process
from rotoc_torchrl.training.config import RunConfig, flatten
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.run import train

NAME_KEYS = ("algorithm", "task", "setting", "preset", "seed")
LAUNCHER_OVERRIDE = re.compile(r"[+~]*hydra[./]")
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
    swept = [item.key_or_group for item in parsed if item.is_sweep_override()]
    return [named_run(job, swept, config_dir) for job in jobs], launcher


def named_run(
    overrides: Sequence[str], varied: Sequence[str], config_dir: str | None = None
) -> RunConfig:
    """One run of many, in a folder of its own.

    The usual name gains each `varied` key that is not at its default, so that sweeps share their
    default runs. A `run_dir` without `${...}` is the parent of those folders.
    """
    config = compose.compose_config(overrides, config_dir)
    given = [item for item in overrides if item.startswith("run_dir=")]
    if given and "${" in given[-1]:
        return config
    extra = [key for key in varied if key not in (*NAME_KEYS, "run_dir")]
    others = [item for item in overrides if item.partition("=")[0].lstrip("+") not in extra]
    usual = compose.compose_config(others, config_dir) if extra else config
    values, defaults = flatten(config.model_dump()), flatten(usual.model_dump())
    name = "{algorithm}-{task}-{setting}-{preset}-seed{seed}".format_map(values)
    for key in sorted(extra):
        if values.get(key) != defaults.get(key):
            name += f"-{key.removeprefix('agent.')}_" + re.sub(r"[^\w.-]+", "_", str(values[key]))
    return config.replace(run_dir=str(Path(config.run_dir if given else "runs", name)))


def pending(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """The runs that have not finished. Bad input in any of them stops them all, now."""
    for folder, count in Counter(config.run_dir for config in configs).items():
        if count > 1:
            raise RotocError(f"{count} runs of the sweep would share run_dir={folder}")
    checked = [building.checked(config) for config in configs]
    for config in checked:
        RunFolder(config.run_dir).check_usable(config)
    return [c for c in checked if not RunFolder(c.run_dir).has_finished(c.steps)]


def parallel_jobs(configs: Sequence[RunConfig], launcher: Sequence[str]) -> int:
    """How many runs share this machine: one per GPU, or else one per core while memory lasts."""
    chosen = [item.partition("=")[2] for item in launcher if item.startswith(f"{JOBS_KEY}=")]
    if chosen and chosen[-1].isdigit():
        return max(1, int(chosen[-1]))
    if _gpus(configs):
        return min(len(configs), _gpus(configs))
    fitting = psutil.virtual_memory().available // max(map(cost.memory_bytes, configs))
    cores = joblib.cpu_count() // max(config.threads or 1 for config in configs)
    return max(1, min(len(configs), cores, fitting))


def launch(configs: Sequence[RunConfig], launcher: Sequence[str] = ()) -> None:
    """Finish every run. One that fails leaves the others going, and is named at the end."""
    todo = pending(configs)
    print(f"{len(configs) - len(todo)} of {len(configs)} runs are finished.", file=sys.stderr)
    if not todo:
        return
    sweeps = Path(todo[0].run_dir).expanduser().resolve().parent / ".sweeps"
    with files.writing(sweeps):
        sweeps.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=strftime("%Y-%m-%d_%H-%M-%S_"), dir=sweeps))
    choices = [item for item in launcher if item.startswith("hydra/launcher=")]
    kind = choices[-1].partition("=")[2] if choices else "joblib"
    defaults = [f"hydra/launcher={kind}", f"hydra.sweep.dir={compose.literal(str(folder))}"]
    job = _Job(folder, sys.path)
    if kind == "joblib":
        jobs = parallel_jobs(todo, launcher)
        defaults += [f"{JOBS_KEY}={jobs}", "hydra.launcher.batch_size=1"]
        job = _Job(folder, sys.path, jobs, _gpus(todo), max(1, joblib.cpu_count() // jobs))
    elif kind == "submitit_slurm":
        defaults += SLURM_DEFAULTS
    for number, config in enumerate(todo):
        files.write_json(folder / f"{number}.json", config.model_dump())

    outcomes = _run_launcher(job, todo, [*defaults, *launcher])
    failures = [f"  {c.run_dir}: {why}" for c, why in zip(todo, outcomes, strict=True) if why]
    if failures:
        raise RotocError("\n".join([f"{len(failures)} of {len(configs)} runs failed:", *failures]))
    print(f"All {len(configs)} runs are finished.", file=sys.stderr)


def _run_launcher(job: "_Job", configs: Sequence[RunConfig], overrides: list[str]) -> list[str]:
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
            left = [c.run_dir for c in configs if not RunFolder(c.run_dir).has_finished(c.steps)]
            raise RotocError(
                f"the launcher stopped: {str(error).strip().splitlines()[0]}\n"
                f"Its logs are in {job.folder}. Not finished yet: {', '.join(left)}"
            ) from None


def _gpus(configs: Sequence[RunConfig]) -> int:
    shared_out = all(config.device in ("auto", "cuda") for config in configs)
    return torch.cuda.device_count() if shared_out else 0


@dataclass
class _Job:
    """What a launcher calls for each run. It returns why the run failed, or an empty string."""

    folder: Path
    import_path: list[str]
    slots: int = 1
    gpus: int = 0
    threads: int | None = None

    def __call__(self, tree: DictConfig) -> str:
        sys.path[:0] = [entry for entry in self.import_path if entry not in sys.path]
        config = RunConfig.parse(files.read_json(self.folder / f"{HydraConfig.get().job.num}.json"))
        # A process per run: one that is killed, for its memory say, takes no other with it.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        with self._device(config) as device, ProcessPoolExecutor(1, context) as pool:
            config = config.replace(device=device, progress=config.progress and self.slots == 1)
            try:
                return pool.submit(_train, config, self.threads).result()
            except BrokenProcessPool:
                return "its process was killed"
            except process.Stopped as stop:
                # Leaving without a result lets Slurm requeue the job.
                sys.exit(128 + stop.signal_number)

    @contextmanager
    def _device(self, config: RunConfig) -> Iterator[str]:
        """The GPU of the first slot that no other run of the sweep holds."""
        for slot in range(self.slots if self.gpus else 0):
            lock = FileLock(self.folder / f"slot-{slot}.lock", blocking=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            try:
                yield f"cuda:{slot % self.gpus}"
            finally:
                lock.release()
            return
        yield config.device


def _train(config: RunConfig, threads: int | None) -> str:
    process.tune_allocator()
    if threads is not None:
        torch.set_num_threads(threads)
    try:
        train(config)
    except RotocError as error:
        return " ".join(str(error).splitlines())
    except Exception as error:
        traceback.print_exc()
        return repr(error)
    return ""
