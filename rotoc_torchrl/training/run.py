"""`train`: check a run, build it, resume it if it exists, and finish it."""

import sys
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from rotoc_torchrl.seeding import derive_seed
from rotoc_torchrl.training import building, media, process, provenance
from rotoc_torchrl.training.config import RunConfig
from rotoc_torchrl.training.evaluation import run_episodes
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.logs import Mirror, require_logger
from rotoc_torchrl.training.trainer import Parts, Trainer
from rotoc_torchrl.training.workers import EvaluationWorkers

PLATFORM = ("versions", "hardware", "threads", "renderer", "compile")


def train(config: RunConfig) -> Path:
    """Train to `config.steps`, from the run's checkpoint if it has one. Returns the run folder.

    Raises:
        RotocError: the input is bad, or the run cannot go on.
        Stopped: SIGINT or SIGTERM arrived, and a checkpoint was saved.
    """
    config = building.checked(config)
    require_logger(config.logger)
    device = building.pick_device(config.device)
    folder = RunFolder(config.run_dir)
    folder.check_usable(config)
    recorded = folder.meta() if folder.started else {}
    if folder.has_finished(config):
        step = folder.checkpoint.manifest().step
        _say(f"{folder.path} is finished, at step {step}. A larger steps= extends it.")
        return folder.path

    if folder.started:
        # Fewer steps than the run has done finish it where it stands.
        config = config.replace(steps=max(config.steps, folder.checkpoint.manifest().step))

    with ExitStack() as stack:
        parts, meta = _build(config, device, recorded, stack)
        stack.enter_context(folder.locked())
        # Another process may have started the run while this one was building.
        folder.check_usable(config)
        if not folder.started:
            folder.write(config, meta)
        trainer = Trainer(config, folder, parts)
        step = trainer.progress.step
        meta["earlier"] = recorded.get("earlier", [])
        if changed := {
            key: recorded[key] for key in PLATFORM if recorded.get(key, meta[key]) != meta[key]
        }:
            meta["earlier"].append({"until_step": step, **changed})
            _say(f"The curve may now differ, with other {', '.join(changed)}: see meta.json.")
        folder.write(config, meta)
        mirror = stack.enter_context(closing(Mirror(config, folder.path, meta["id"])))
        stop = stack.enter_context(process.deferred_signals())

        _say(
            f"Resuming {folder.path} from step {step}." if recorded else f"Training {folder.path}."
        )
        _say(f"Device: {device}, {meta['threads']} threads, {meta['precision']} convolutions.")
        _say(f"Renderer: {meta['renderer']}.")
        try:
            trainer.run(stop, mirror)
            _illustrate(trainer, stop)
        except process.Stopped:
            _say(f"Stopped at step {trainer.progress.step}. The same command resumes the run.")
            raise
        folder.write_meta(meta | {"finished": True})
    _say(f"Finished {folder.path}: see curve.png and policy.gif there.")
    return folder.path


def _build(
    config: RunConfig, device: torch.device, recorded: dict[str, Any], stack: ExitStack
) -> tuple[Parts, dict[str, Any]]:
    # Both change the rounding, so a resumed run keeps those that it began with.
    threads = config.threads or recorded.get("threads") or torch.get_num_threads()
    precision = recorded.get("precision") or building.pick_precision(config.precision, device)
    stack.enter_context(process.torch_threads(threads))

    replay = building.build_replay(config, device)
    env = stack.enter_context(closing(building.build_env(config, device)))
    eval_env = None
    if config.eval_episodes:
        eval_env = stack.enter_context(closing(building.build_env(config, device, evaluation=True)))
    clips = provenance.describe_clips(
        {"videos": env, "eval_videos": eval_env}, recorded.get("clips", {})
    )
    process.seed_generators(derive_seed(config.seed, "weights"), device)
    action_dim = env.action_spec.shape[-1]
    agent = building.build_agent(config, action_dim, device, precision)
    meta = {
        "id": recorded.get("id") or uuid.uuid4().hex[:16],
        "finished": False,
        "action_dim": action_dim,
        "versions": provenance.versions(),
        "hardware": provenance.hardware(device),
        "threads": threads,
        "precision": precision,
        "compile": config.compile,
        "renderer": getattr(env.base_env, "renderer", "the simulator's own"),
        "clips": clips,
    }
    updater = building.build_updater(config, agent, device)
    # Workers are on the CPU, which need not be fast at the precision that suits a GPU.
    workers = EvaluationWorkers(config, precision if device.type == "cpu" else "float32")
    stack.callback(workers.close)
    return Parts(device, env, eval_env, agent, updater, replay, workers), meta


def _illustrate(trainer: Trainer, stop: process.StopRequest) -> None:
    config, path = trainer.config, trainer.folder.path
    evaluated = bool(trainer.eval_log.rows)
    rows = [
        row
        for row in (trainer.eval_log if evaluated else trainer.train_log).rows
        if row.get("return") not in (None, "")
    ]
    media.write_curve(
        path / "curve.png",
        "{algorithm} on {task} ({setting}, {preset}, seed {seed})".format_map(dict(config)),
        [int(row["step"]) for row in rows],
        [float(row["return"]) for row in rows],
        "evaluation return" if evaluated else "training return",
    )
    frames: list[torch.Tensor] = []

    def keep(frame: torch.Tensor) -> None:
        stop.check()
        frames.append(frame)

    env = trainer.parts.eval_env or trainer.parts.env
    run_episodes(env, trainer.agent.policy(), 1, derive_seed(config.seed, "clip"), keep)
    media.write_clip(path / "policy.gif", frames)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
