import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from statistics import fmean

from pydantic import PositiveInt
from torch import Tensor

from rotoc_torchrl.commands import arguments
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.schema import Schema, Seed
from rotoc_torchrl.tasks import Setting
from rotoc_torchrl.training import building, media, provenance
from rotoc_torchrl.training.config import evaluation_clips
from rotoc_torchrl.training.evaluation import run_episodes
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.loading import env_options, load_agent, simulated_config

ENVIRONMENT_KEYS = {"task", "setting", "supersample", "video_pool", "video_redraw", "device"}


class Options(Schema):
    task: str | None = None
    setting: Setting | None = None
    supersample: PositiveInt | None = None
    videos: str | None = None
    eval_videos: str | None = None
    video_pool: PositiveInt | None = None
    video_redraw: bool | None = None
    episodes: PositiveInt = 10
    eval_episodes: PositiveInt | None = None
    seed: Seed = 0
    device: str = "auto"
    step: PositiveInt | None = None
    out: Path | None = None
    trust: bool = False


def run(words: list[str], flags: Namespace) -> None:
    paths, values = arguments.split(words)
    options = Options.parse({key: value for key, value in values.items() if value != "null"})
    if options.out is not None:
        media.require_suffix(options.out, media.CLIP_SUFFIXES)
    folder = RunFolder(arguments.one_run(paths))
    stored = simulated_config(folder, options.trust)

    setting = options.setting or stored.setting
    clips: str | list[str] | None = evaluation_clips(options.videos, options.eval_videos)
    if clips is None and setting == "video":
        clips = stored.evaluation_videos
    changes = options.model_dump(include=ENVIRONMENT_KEYS, exclude_none=True)
    config = stored.replace(
        **env_options(stored, setting) | changes, videos=clips, eval_videos=clips
    )

    device = building.pick_device(config.device)
    agent = load_agent(folder.path, config.device, step=options.step, trust=options.trust)
    step = options.step or folder.checkpoint.manifest().step
    frames: list[Tensor] = []

    def film(frame: Tensor) -> None:
        if len(frames) < config.episode_length:
            frames.append(frame)

    with closing(building.build_env(config, device, evaluation=True)) as env:
        if env.action_spec.shape[-1] != agent.context.action_dim:
            raise RotocError(f"the actions of {config.task} are not those of {stored.task}")
        if not options.model_fields_set & {"videos", "eval_videos", "video_pool"}:
            provenance.describe_clips({"eval_videos": env}, folder.meta()["clips"])
        episodes = options.eval_episodes or options.episodes
        returns = run_episodes(env, agent.policy(), episodes, options.seed, film)
    scored = config.model_dump(include={"task", "setting", "supersample", "eval_videos"})
    print(json.dumps({"mean": fmean(returns), "returns": returns, **scored, "step": step}))
    if options.out is not None:
        media.write_clip(options.out, frames)
