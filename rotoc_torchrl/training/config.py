"""The typed configuration of a run. The values are in `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rotoc_torchrl.schema import Schema, Seed
from rotoc_torchrl.tasks import Setting

Preset = Literal["paper", "quick", "smoke"]
OWN_SIMULATOR = "rotoc_torchrl.envs.ControlEnv"

# These leave the algorithm as it is, so a resumed run may change them. Clips are
# compared by their frames, which lets a data set move.
FREE_KEYS = frozenset(
    {
        "steps",
        "videos",
        "eval_videos",
        "eval_every",
        "eval_episodes",
        "eval_workers",
        "log_every",
        "checkpoint_every",
        "snapshot_every",
        "logger",
        "progress",
        "device",
        "threads",
        "compile",
        "cuda_graphs",
        "run_dir",
    }
)


class RunConfig(Schema):
    algorithm: str
    task: str
    setting: Setting
    preset: Preset
    seed: Seed

    steps: PositiveInt
    warmup_steps: NonNegativeInt
    update_every: PositiveInt
    batch_size: Annotated[int, Field(ge=1, le=16384)]
    group_size: PositiveInt
    chunk_length: PositiveInt
    replay_capacity: PositiveInt

    action_repeat: PositiveInt
    episode_steps: PositiveInt
    image_size: Annotated[int, Field(ge=8, le=1024)]
    supersample: Annotated[int, Field(ge=1, le=4)]
    frame_stack: Annotated[int, Field(ge=1, le=64)]
    shadows: bool
    simulator: str

    videos: str | list[str] | None
    eval_videos: str | list[str] | None
    video_pool: PositiveInt
    video_redraw: bool

    eval_every: PositiveInt
    eval_episodes: NonNegativeInt
    eval_workers: Annotated[int, Field(ge=0, le=64)]
    log_every: PositiveInt
    checkpoint_every: PositiveInt
    snapshot_every: NonNegativeInt
    logger: Literal["tensorboard", "wandb"] | None
    progress: bool

    device: str
    threads: Annotated[int, Field(ge=1, le=1024)] | None
    precision: Literal["float32", "bfloat16", "auto"]
    compile: bool
    cuda_graphs: bool
    run_dir: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]

    agent: dict[str, Any]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.setting != "video" and (self.videos or self.eval_videos):
            key = "videos" if self.videos else "eval_videos"
            raise ValueError(
                f"clips were given, but setting={self.setting}: add setting=video, or {key}=null"
            )
        if self.setting == "video" and not self.videos:
            raise ValueError("setting=video needs clips: add videos=<file, folder, glob or davis>")
        if self.episode_steps % self.action_repeat:
            raise ValueError(
                f"action_repeat={self.action_repeat} must divide episode_steps={self.episode_steps}"
            )
        if self.batch_size % self.group_size:
            raise ValueError(
                f"group_size={self.group_size} must divide batch_size={self.batch_size}"
            )
        chunk_steps = self.chunk_length * self.action_repeat
        for key in ("episode_steps", "warmup_steps"):
            if getattr(self, key) < chunk_steps:
                raise ValueError(
                    f"{key}={getattr(self, key)} is too short for one chunk: chunk_length="
                    f"{self.chunk_length} at action_repeat={self.action_repeat} takes {chunk_steps}"
                )
        # Wherever a reset and the write position fall, one whole chunk must fit between them.
        smallest = 2 * (self.chunk_length + self.frame_stack)
        if self.replay_capacity < smallest:
            raise ValueError(f"replay_capacity={self.replay_capacity} must be at least {smallest}")
        return self

    @property
    def episode_length(self) -> int:
        """Decisions per episode."""
        return self.episode_steps // self.action_repeat

    @property
    def render_size(self) -> int:
        """The side of a frame as it is drawn and painted."""
        return self.image_size * self.supersample

    @property
    def evaluation_videos(self) -> str | list[str] | None:
        return evaluation_clips(self.videos, self.eval_videos)

    def replace(self, **changes: Any) -> Self:
        return self.parse({**self.model_dump(), **changes})

    def learning_settings(self) -> dict[str, Any]:
        """Everything that shapes training, by dotted key."""
        return flatten(self.model_dump(exclude=set(FREE_KEYS)))


def evaluation_clips[Clips](videos: Clips, eval_videos: Clips) -> Clips | str:
    """The clips that scores are on. DAVIS has a split for that."""
    return eval_videos or ("davis_val" if videos == "davis" else videos)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
