"""What the paper's recipes share: their command line, their plan and their runs."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, field_validator

from rotoc_torchrl.analysis.probes import ProbeOptions, intrinsic_reward
from rotoc_torchrl.analysis.report import write_report
from rotoc_torchrl.errors import RotocError, plain_errors
from rotoc_torchrl.huge_pages import use_huge_pages
from rotoc_torchrl.schema import Schema
from rotoc_torchrl.training import cost, process, sweep
from rotoc_torchrl.training.compose import key_of
from rotoc_torchrl.training.config import RunConfig
from rotoc_torchrl.training.folder import RunFolder

USAGE = """\
keys:
  seeds=N  tasks=a,b  settings=a,b  algorithms=a,b   a smaller or another grid
  videos=CLIPS      for the video setting (default: davis)
  runs=runs         the parent of the run folders, which all recipes share
  out=DIR           where the tables and figures go
  dry_run=true      print the plan and stop
  probe.KEY=VALUE   a key of rotoc probe
Any other key goes to each run (preset=quick, steps=50000) or to Hydra's launcher."""
AXES = {"algorithm": "algorithms", "task": "tasks", "setting": "settings", "seed": "seeds"}


class StudyOptions(Schema):
    seeds: PositiveInt = 1
    tasks: list[str] = ["cartpole_swingup"]  # noqa: RUF012 (pydantic copies defaults)
    settings: list[str] = ["standard"]  # noqa: RUF012
    algorithms: list[str] = ["rotoc"]  # noqa: RUF012
    videos: str = "davis"
    eval_videos: str | None = None
    runs: str = "runs"
    out: Path
    dry_run: bool = False

    @field_validator("tasks", "settings", "algorithms", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return re.split(r"\s*,\s*", value.strip("[] ")) if isinstance(value, str) else value

    @field_validator("runs")
    @classmethod
    def _plain_folder(cls, value: str) -> str:
        if "${" in value:
            raise ValueError("a recipe names its runs itself, so give their parent, without ${...}")
        return value


class Study:
    """A recipe's options: its own defaults, then the command line's `key=value` words."""

    def __init__(self, words: Sequence[str], **defaults: Any) -> None:
        values = {key: value for key, value in defaults.items() if key in StudyOptions.model_fields}
        probe = {}
        self.overrides: list[str] = []
        self.launcher: list[str] = []
        for word in words:
            key, value = key_of(word), word.partition("=")[2]
            if key in (*AXES, "run_dir"):
                raise RotocError(f"a recipe takes {AXES.get(key, 'runs')}=, not {key}=")
            if key in StudyOptions.model_fields:
                values[key] = value
            elif key.startswith("probe."):
                probe[key.removeprefix("probe.")] = value
            elif sweep.LAUNCHER_OVERRIDE.match(word):
                self.launcher.append(word)
            else:
                self.overrides.append(word)
        self.overrides[:0] = [
            f"{key}={value}" for key, value in defaults.items() if key not in values
        ]
        self.options = StudyOptions.parse(values)
        self.probe = ProbeOptions.parse({"out": self.options.out, **probe}, prefix="probe.")

    def grid(self, *variant: str, algorithms: Sequence[str] = ()) -> list[RunConfig]:
        """Algorithms × tasks × settings × seeds, each with the overrides of `variant`."""
        options, configs = self.options, []
        varied = [key_of(item) for item in variant]
        for choice in product(algorithms or options.algorithms, options.tasks, options.settings):
            overrides = [f"{key}={value}" for key, value in zip(AXES, choice, strict=False)]
            overrides += [f"run_dir={options.runs}", *self.overrides, *variant]
            if choice[2] == "video":
                overrides += [
                    f"videos={options.videos}",
                    f"eval_videos={options.eval_videos or 'null'}",
                ]
            first = sweep.named_run(overrides, varied)
            before, _, after = first.run_dir.rpartition("-seed0")
            configs += [
                first.replace(seed=seed, run_dir=f"{before}-seed{seed}{after}")
                for seed in range(options.seeds)
            ]
        return configs

    def train(self, configs: Sequence[RunConfig]) -> None:
        """Print the plan, then skip what has finished, resume what has not, and start the rest."""
        configs = list({config.model_dump_json(): config for config in configs}.values())
        todo = sweep.pending(configs)
        print(f"Runs needed: {len(configs)}, of which {len(configs) - len(todo)} are finished.")
        if todo:
            print(self._estimate(todo), flush=True)
        if self.options.dry_run:
            sys.exit(0)
        sweep.launch(configs, self.launcher)

    def report(self, configs: Sequence[RunConfig], name: str = "") -> None:
        """Report at the steps of `configs`, even if another recipe has trained a run for longer."""
        out = self.options.out / name
        write_report(
            [config.run_dir for config in configs],
            out,
            step=max(c.steps + c.action_repeat - 1 for c in configs),
        )
        print(f"Wrote {out / 'index.html'}.")

    def analyse(self, probe: Callable[..., None], configs: Sequence[RunConfig]) -> None:
        """Run a probe on the runs of each task and setting, in the order of `configs`."""
        step = self.probe.step
        steps = -(-configs[0].steps // configs[0].action_repeat) * configs[0].action_repeat
        longer = any(RunFolder(c.run_dir).checkpoint.manifest().step > steps for c in configs)
        if step is None and longer and probe is not intrinsic_reward:
            step = steps  # Another recipe has trained some of these runs for longer.
        for task, setting in dict.fromkeys((config.task, config.setting) for config in configs):
            runs = [c.run_dir for c in configs if (c.task, c.setting) == (task, setting)]
            out = self.probe.out / f"{task}-{setting}"
            probe(runs, self.probe.model_copy(update={"out": out, "step": step}))
            print(f"Wrote {out}.")

    def _estimate(self, todo: Sequence[RunConfig]) -> str:
        jobs = sweep.parallel_jobs(todo, self.launcher)
        hours = cost.total_seconds(todo, sweep.thread_share(jobs)) / jobs / 3600
        parent = Path(self.options.runs).expanduser().resolve()
        free = shutil.disk_usage(next(p for p in (parent, *parent.parents) if p.exists())).free
        duration = f"{hours:,.1f} h" if hours >= 1 else f"{60 * hours:.1f} min"
        return (
            f"Estimate for the rest: {duration} on this machine, {jobs} at a time; "
            f"{max(map(cost.memory_bytes, todo)) / 1e9:.1f} GB of memory each; "
            f"{sum(map(cost.disk_bytes, todo)) / 1e9:,.1f} GB of disk, "
            f"of {free / 1e9:,.0f} GB free."
        )


@contextmanager
def recipe(description: str | None, **defaults: Any) -> Iterator[Study]:
    """The `Study` of a script, with `--help` and short error messages.

    Args:
        defaults: the recipe's own values for `StudyOptions`, and for keys of its runs.
    """
    if {"-h", "--help"} & set(sys.argv):
        print(f"{description}\n\n{USAGE}")
        sys.exit(0)
    process.tune_allocator()
    use_huge_pages()  # too late for this process, but its runs inherit it
    with plain_errors():
        yield Study(sys.argv[1:], **defaults)
