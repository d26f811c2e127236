"""Where the intrinsic reward is high, as training goes on (paper, Fig. 5 and D.3 to D.5)."""

import copy
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from tqdm import tqdm

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.analysis import figures, output
from rotoc_torchrl.analysis.probes import data
from rotoc_torchrl.analysis.statistics import Summary
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.objectives import ROTOCLoss
from rotoc_torchrl.training.folder import RunFolder

BATCH_SIZE = 512
TRAJECTORIES = 3
FRAMES_SHOWN = 12
CART_LIMIT = 0.25
ANGLE_LIMIT = math.radians(5)


def intrinsic_reward(sources: data.Sources, options: data.ProbeOptions) -> None:
    """Score each snapshot of each run on the replay of `options.data`, or else of the next run."""
    runs = data.open_runs(sources, options, shared_data=True)
    for run in runs:
        if not RunFolder(run.source).snapshot_steps():
            raise RotocError(f"{run.source} has no snapshots: train with snapshot_every above 0")
        loss = getattr(options.agent(run), "representation", None)
        if not getattr(loss, "writes_reward", False):
            raise RotocError(f"this probe needs a run of rotoc, db or rpc, not of {run.algorithm}")
    if len(runs) == 1 and options.data is None:
        print(
            "The run has trained on these episodes. data=OTHER_RUN holds them out.", file=sys.stderr
        )
    replays = [options.data or run.source for run in (*runs[1:], runs[0])]
    size = _batch_size(replays, options) if runs[0].task.startswith("cartpole_s") else 0
    torch.manual_seed(options.seed)
    means: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    rows, along = [], []
    for number, run in enumerate(tqdm(runs, "runs")):
        steps = [options.step] if options.step else RunFolder(run.source).snapshot_steps()
        episodes = data.read_episodes(replays[number], options)
        best = sorted(episodes, key=lambda episode: -episode["reward"].sum().item())[:TRAJECTORIES]
        subsets = _subset_batches(episodes, options.agent(run), size) if size >= 2 else {}
        rewards = {}
        for step in tqdm(steps, "snapshots", leave=False):
            agent = options.agent(run, step)
            rewards[step] = [reward_of(agent, _transitions(episode, agent)) for episode in best]
            for subset, batch in subsets.items():
                mean = reward_of(agent, batch).mean().item()
                means[f"{data.name_of(run, runs)}: {subset}"][step].append(mean)
                rows.append([str(run.source), run.method, run.seed, step, subset, len(batch), mean])
        along += [
            [str(run.source), step, k, t, value]
            for step, each in rewards.items()
            for k, values in enumerate(each)
            for t, value in enumerate(values.tolist())
        ]
        with output.styled():
            name = f"trajectories-{number}-{output.slug(run.source.resolve().name)}"
            output.save_figure(_draw_trajectories(best, rewards), options.out, name)

    header = ["run", "step", "trajectory", "decision", "intrinsic_reward"]
    output.Table("trajectories", "", header, along).write_csv(options.out)
    header = ["run", "method", "seed", "step", "states", "batch", "intrinsic_reward"]
    output.Table("intrinsic-reward", "", header, rows).write_csv(options.out)
    if not means:
        print(
            "A replay lacks upright or hanging cartpole states: trajectories only.", file=sys.stderr
        )
        # An earlier probe's figure would pass for that of the table just written.
        for path in output.figure_files(options.out, "intrinsic-reward"):
            path.unlink(missing_ok=True)
        return
    with output.styled():
        output.save_figure(_draw_subsets(means), options.out, "intrinsic-reward")


def pole_subsets(states: Tensor) -> dict[str, Tensor]:
    """The central cartpole states (position, cos, sin, ...) that are upright, or hanging."""
    central, cosine = states[:, 0].abs() <= CART_LIMIT, states[:, 1]
    limit = math.cos(ANGLE_LIMIT)
    return {"upright": central & (cosine >= limit), "hanging": central & (cosine <= -limit)}


@torch.no_grad()
def reward_of(agent: Agent, transitions: TensorDictBase) -> Tensor:
    """The unscaled reward of each transition, with the batch as its pool of negatives."""
    batch = transitions.to(next(agent.parameters()).device).copy()
    loss = agent.get_submodule("representation")
    if isinstance(loss, ROTOCLoss):
        # The reward is that of one step at any horizon, and these transitions are not chunks.
        loss = copy.copy(loss)
        loss.horizon = 1
    loss(batch)
    return batch["next", "intrinsic_reward"].flatten().cpu()


def _transitions(episode: TensorDictBase, agent: Agent) -> TensorDictBase:
    stacks = data.observations(episode, agent)
    return TensorDict(
        pixels=stacks[:-1],
        action=episode["action"][1:],
        next={"pixels": stacks[1:], "reward": episode["reward"][1:]},
        batch_size=[len(stacks) - 1],
    )


def _batch_size(replays: Sequence[Path], options: data.ProbeOptions) -> int:
    """One size for every subset of every replay, since InfoNCE grows with the batch."""
    size = BATCH_SIZE
    for replay in set(replays):
        states = torch.cat([data.states_of(e)[:-1] for e in data.read_episodes(replay, options)])
        size = min(size, *(int(chosen.sum()) for chosen in pole_subsets(states).values()))
    return size


def _subset_batches(
    episodes: Sequence[TensorDictBase], agent: Agent, size: int
) -> dict[str, TensorDictBase]:
    found = defaultdict(list)
    for episode in episodes:
        for name, chosen in pole_subsets(data.states_of(episode)[:-1]).items():
            found[name].append(_transitions(episode, agent)[chosen])
    pools = {name: torch.cat(parts) for name, parts in found.items()}
    return {name: pool[torch.randperm(len(pool))[:size]] for name, pool in pools.items()}


def _draw_subsets(means: dict[str, dict[int, list[float]]]) -> Figure:
    labels = list(means)
    figure, (panel,) = figures.panels(["intrinsic reward by the pole's state"], labels, labels)
    for label, by_step in means.items():
        steps = sorted(by_step)
        _, centres, errors = zip(*(Summary.of(by_step[step]) for step in steps), strict=True)
        panel.errorbar(steps, centres, errors, **figures.look(label, labels) | {"marker": "o"})
    panel.set_ylabel("mean (± standard error)")
    figures.step_axis(panel)
    return figure


def _draw_trajectories(
    episodes: Sequence[TensorDictBase], rewards: dict[int, list[Tensor]]
) -> Figure:
    steps = list(rewards)
    shown = dict.fromkeys([steps[0], steps[len(steps) // 2], steps[-1]])
    figure = Figure(figsize=(8, 2.4 * len(episodes)))
    axes = figure.subplots(2 * len(episodes), height_ratios=[1, 2] * len(episodes))
    for k, (episode, strip, panel) in enumerate(zip(episodes, axes[::2], axes[1::2], strict=True)):
        length = len(episode) - 1
        times = ((torch.arange(FRAMES_SHOWN) + 0.5) * length / FRAMES_SHOWN).long()
        strip.imshow(
            torch.cat(list(episode["frame"][times]), -1).movedim(0, -1).numpy(), aspect="auto"
        )
        strip.set_axis_off()
        strip.set_title(f"return {episode['reward'].sum():.0f}", loc="left")
        for step in shown:
            panel.plot(rewards[step][k].numpy(), label=f"snapshot at {step:,}")
        panel.set(xlim=(0, length), ylabel="intrinsic reward")
    panel.set_xlabel("decision")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
