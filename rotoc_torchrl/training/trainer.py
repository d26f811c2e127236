"""The loop that every algorithm runs on."""

import math
import sys
import time
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.envs import PixelEnv
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.seeding import derive_seed
from rotoc_torchrl.training import files, packing, process
from rotoc_torchrl.training.config import RunConfig
from rotoc_torchrl.training.evaluation import score_step
from rotoc_torchrl.training.experience import Experience
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.logs import Mirror, Table
from rotoc_torchrl.training.updater import Updater
from rotoc_torchrl.training.workers import EvaluationWorkers, WorkerError


@dataclass
class Progress:
    """Where a run stands. Steps are simulator steps."""

    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    episode_return: float = 0.0
    evaluated_at: int = 0
    awaited: list[int] = field(default_factory=list)  # evaluations that workers have yet to return
    unlogged: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Parts:
    """What a run is made of."""

    device: torch.device
    env: PixelEnv
    eval_env: PixelEnv | None
    agent: Agent
    updater: Updater
    replay: FrameReplay
    workers: EvaluationWorkers


class Trainer:
    """Goes on from the folder's checkpoint. The caller holds the folder's lock."""

    def __init__(self, config: RunConfig, folder: RunFolder, parts: Parts) -> None:
        self.config, self.folder, self.parts = config, folder, parts
        self.agent, self.replay = parts.agent, parts.replay
        saved = self._load() if folder.checkpoint.manifest().step else {}
        self.progress = Progress(**saved.get("progress", {}))
        self.experience = Experience(
            parts.env, self.agent, config.seed, parts.device, saved.get("experience")
        )
        self.train_log = Table(
            folder.train_csv, ["step", "updates", "seconds"], saved.get("train_rows", 0)
        )
        self.eval_log = Table(
            folder.eval_csv, ["step", "episode", "return"], saved.get("eval_rows", 0)
        )
        self._saved = self._position()
        self._generators = saved.get("generators")
        self._shown: dict[str, str] = {}
        self._unread: tuple[list[str], torch.Tensor] | None = None

    def run(self, stop: process.StopRequest, mirror: Mirror) -> None:
        config, progress = self.config, self.progress
        self.mirror = mirror
        self._began = time.monotonic() - progress.seconds
        process.seed_generators(derive_seed(config.seed, "loop", progress.step), self.parts.device)
        if self._generators is not None:
            process.restore_generators(self._generators, self.parts.device)
        if not config.eval_episodes:
            progress.awaited.clear()
        for step in progress.awaited:
            self.parts.workers.submit(step, self.folder.awaited_path(step))
        with self._progress_bar() as bar:
            try:
                # A stop may have cut short the evaluation of the step that we resume from.
                self._evaluate(stop)
                while progress.step < config.steps:
                    stop.check()
                    self._advance()
                    self._log()
                    self._snapshot()
                    self._evaluate(stop)
                    if self._due(config.checkpoint_every):
                        self._save()
                    bar.set_postfix(self._shown, refresh=False)
                    bar.update(min(progress.step, config.steps) - bar.n)
            except process.Stopped:
                self._save()
                raise
            except WorkerError:
                self._save()
                # A signal to the whole job ends the workers too, and is no failure.
                stop.check()
                raise
            except FloatingPointError as error:
                raise RotocError(
                    f"{error} is not finite at step {progress.step}. "
                    f"The checkpoint of step {self._saved[0]} is intact."
                ) from None
            self._save()

    def _advance(self) -> None:
        """One decision, and the update that follows it."""
        config, progress = self.config, self.progress
        warming_up = progress.step < config.warmup_steps
        try:
            transition = self.experience.collect(random=warming_up)
        finally:
            # Only now, so that the policy is queued on a GPU while the last update still runs.
            self._read_metrics()
        self.replay.extend(transition)
        progress.step += config.action_repeat
        progress.episode_return += transition["next", "reward"].item()
        if transition["next", "done"].item():
            self._note({"return": progress.episode_return})
            self._shown["return"] = f"{progress.episode_return:.0f}"
            progress.episode_return = 0.0

        decisions = progress.step // config.action_repeat
        if not warming_up and decisions % config.update_every == 0 and self.replay.can_sample:
            metrics = self.parts.updater(self.replay.sample(), progress.updates)
            progress.updates += 1
            values = torch.stack([value.detach().float() for value in metrics.values()])
            self._unread = list(metrics), values

    def _read_metrics(self) -> None:
        if self._unread is not None:
            (names, values), self._unread = self._unread, None
            self._note(dict(zip(names, values.tolist(), strict=True)))

    def _note(self, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            if not math.isfinite(value):
                raise FloatingPointError(name)
            self.progress.unlogged.setdefault(name, []).append(value)

    def _due(self, period: int) -> bool:
        """Whether the last decision reached a multiple of `period`, or the end of the run."""
        step = self.progress.step
        return step % period < self.config.action_repeat or step >= self.config.steps

    def _log(self) -> None:
        progress = self.progress
        if not self._due(self.config.log_every):
            return
        self._read_metrics()
        means = {name: fmean(values) for name, values in progress.unlogged.items()}
        progress.unlogged = {}
        row = {
            "step": progress.step,
            "updates": progress.updates,
            "seconds": round(self._clock(), 1),
        }
        self.train_log.append([row | {name: f"{mean:.6g}" for name, mean in means.items()}])
        self.mirror.log("train", means, progress.step)

    def _snapshot(self) -> None:
        if self.config.snapshot_every and self._due(self.config.snapshot_every):
            path = self.folder.snapshot_path(self.progress.step)
            files.write_atomically(path, packing.pack(self._finite_weights()))

    def _evaluate(self, stop: process.StopRequest) -> None:
        config, progress, env = self.config, self.progress, self.parts.eval_env
        step = progress.step
        # The loop waits only when it runs ahead of its workers, or ends.
        self._receive(stop, backlog=2 * config.eval_workers)
        if env is not None and step != progress.evaluated_at and self._due(config.eval_every):
            weights = self._finite_weights()
            if config.eval_workers:
                files.write_atomically(self.folder.awaited_path(step), packing.pack(weights))
                self.parts.workers.submit(step, self.folder.awaited_path(step))
                progress.awaited.append(step)
            else:
                policy = self.agent.policy()
                self._log_returns(
                    step, score_step(env, policy, config, step, lambda _: stop.check())
                )
            progress.evaluated_at = step
        if step >= config.steps:
            self._receive(stop, backlog=0)

    def _receive(self, stop: process.StopRequest, backlog: int) -> None:
        """Log the workers' results in order, and wait until at most `backlog` are missing."""
        awaited, workers = self.progress.awaited, self.parts.workers
        while awaited and (len(awaited) > backlog or workers.has_finished(awaited[0])):
            self._log_returns(awaited[0], workers.returns(awaited[0], stop))
            del awaited[0]

    def _log_returns(self, step: int, returns: list[float]) -> None:
        self.eval_log.append(
            [{"step": step, "episode": i, "return": round(r, 4)} for i, r in enumerate(returns)]
        )
        self.mirror.log("eval", {"return": fmean(returns)}, step)
        self._shown["eval"] = f"{fmean(returns):.0f}"

    def _finite_weights(self) -> dict[str, torch.Tensor]:
        self._read_metrics()
        weights = self.agent.weights()
        for name, tensor in weights.items():
            if not tensor.isfinite().all():
                raise FloatingPointError(name)
        return weights

    def _save(self) -> None:
        progress = self.progress
        if self._saved == self._position():
            return
        self._read_metrics()
        progress.seconds = self._clock()
        optimizers = self.agent.optimizers()
        state = {
            "progress": asdict(progress),
            "experience": self.experience.state(),
            "optimizers": {name: each.state_dict() for name, each in optimizers.items()},
            "generators": process.generator_states(self.parts.device),
            "train_rows": len(self.train_log.rows),
            "eval_rows": len(self.eval_log.rows),
        }
        parts = {"weights": self._finite_weights(), "trainer": state}
        self.folder.checkpoint.save(progress.step, parts, self.replay)
        self._saved = self._position()
        self.folder.prune_awaited(keep=progress.awaited)

    def _position(self) -> tuple[int, ...]:
        """Two checkpoints at one position would be the same."""
        return self.progress.step, self.progress.evaluated_at, *self.progress.awaited

    def _load(self) -> dict[str, Any]:
        checkpoint = self.folder.checkpoint
        state = checkpoint.load("trainer")
        self.agent.load_weights(checkpoint.load("weights"))
        for name, optimizer in self.agent.optimizers().items():
            saved = state["optimizers"][name]
            moments = {int(index): values for index, values in saved["state"].items()}
            optimizer.load_state_dict({**saved, "state": moments})
        checkpoint.load_replay(self.replay)
        return state

    def _clock(self) -> float:
        return time.monotonic() - self._began

    def _progress_bar(self) -> "tqdm[Any]":
        return tqdm(
            total=self.config.steps,
            initial=min(self.progress.step, self.config.steps),
            unit="step",
            disable=not self.config.progress,
            smoothing=0.05,
            dynamic_ncols=True,
            # A log file gets a line now and then, not one per refresh.
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
        )
