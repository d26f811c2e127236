"""What the probes work on: runs, and whole episodes from a run's replay."""

import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDictBase
from torch import Tensor

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.analysis.runs import Run, find_runs, name_variants, read_run
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.replay.buffer import stack_frames
from rotoc_torchrl.schema import Schema, Seed
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.loading import load_agent

Sources = Sequence[str | os.PathLike[str]]

HELD_OUT = 0.2
FEWEST_EPISODES = 3


class ProbeOptions(Schema):
    out: Path = Path("probe")
    data: Path | None = None
    episodes: Annotated[int, Field(ge=FEWEST_EPISODES)] = 100
    updates: PositiveInt = 1000
    step: PositiveInt | None = None
    seed: Seed = 0
    device: str = "auto"
    trust: bool = False

    def agent(self, run: Run, step: int | None = None) -> Agent:
        return load_agent(run.source, self.device, step=step or self.step, trust=self.trust)


def open_runs(sources: Sources, options: ProbeOptions, shared_data: bool) -> list[Run]:
    """The runs, checked before any long work. With `shared_data` all will see one replay."""
    folders = [folder for source in sources for folder in find_runs(Path(source).expanduser())]
    if not folders:
        raise RotocError(f"found no run in {', '.join(map(str, sources))}")
    runs = [read_run(folder) for folder in {f.resolve(): f for f in folders}.values()]
    for run in runs:
        folder = RunFolder(run.source)
        data = options.data or (runs[0] if shared_data else run).source
        own, given = folder.config(), RunFolder(data).config()
        # Another look is a fair question, but only when the user asks it.
        look = () if options.data else ("setting", "supersample", "shadows")
        for key in ("task", "image_size", "action_repeat", *look):
            if getattr(own, key) != getattr(given, key):
                raise RotocError(
                    f"{run.source} cannot read the replay of {data}: their {key} differs"
                )
        step = str(options.step or folder.checkpoint.manifest().step)
        run.settings["trained_for"] = run.changes["trained_for"] = step
    name_variants(runs)
    seen: dict[tuple[str, ...], Run] = {}
    for run in runs:
        if (
            first := seen.setdefault((run.method, run.task, run.setting, run.seed), run)
        ) is not run:
            raise RotocError(f"{first.source} and {run.source} are the same seed: leave one out")
    return runs


def name_of(run: Run, runs: Sequence[Run]) -> str:
    """The method, with the task and setting where the runs differ in them."""
    extra = [getattr(run, k) for k in ("task", "setting") if len({getattr(r, k) for r in runs}) > 1]
    return ", ".join([run.method, *extra])


def read_episodes(run: Path, options: ProbeOptions) -> list[TensorDictBase]:
    """A uniform sample of the replay's whole episodes, in random order. Row 0 is the reset."""
    generator = random.Random(options.seed)
    chosen: list[TensorDictBase] = []
    for count, episode in enumerate(_whole_episodes(RunFolder(run)), start=1):
        if count <= options.episodes:
            chosen.append(episode)
        elif (place := generator.randrange(count)) < options.episodes:
            chosen[place] = episode
    if len(chosen) < FEWEST_EPISODES:
        raise RotocError(
            f"a probe needs {FEWEST_EPISODES} whole episodes, and {run} has {len(chosen)}"
        )
    generator.shuffle(chosen)
    return chosen


def hold_out[Item](episodes: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
    """Split by episode, since neighbouring frames are near copies."""
    count = max(1, round(HELD_OUT * len(episodes)))
    return episodes[:-count], episodes[-count:]


def observations(episode: TensorDictBase, agent: Agent) -> Tensor:
    """The frame stacks that `agent` would have seen, one per row."""
    count = agent.context.observation_shape[0] // 3
    frames = episode["frame"]
    return stack_frames(torch.cat([frames[:1].expand(count - 1, -1, -1, -1), frames]), count)


@torch.no_grad()
def represent(agent: Agent, pixels: Tensor) -> dict[str, Tensor]:
    device = next(agent.parameters()).device
    return {name: value.cpu() for name, value in agent.represent(pixels.to(device)).items()}


def states_of(episode: TensorDictBase) -> Tensor:
    if "state" not in episode:
        raise RotocError('this probe needs a simulator that reports its "state"')
    return episode["state"]


def _whole_episodes(folder: RunFolder) -> Iterator[TensorDictBase]:
    carried: list[TensorDictBase] = []
    for segment in folder.checkpoint.manifest().replay:
        rows: TensorDictBase = torch.cat([*carried, folder.checkpoint.read_segment(segment)])
        start = 0
        for end in (rows["done"].flatten().nonzero().flatten() + 1).tolist():
            if rows["first"][start]:
                yield rows[start:end].clone()
            start = end
        carried = [rows[start:]]
