"""From `key=value` overrides to a checked `RunConfig`, through Hydra."""

import filecmp
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rotoc_torchrl.errors import RotocError, unknown
from rotoc_torchrl.tasks import task_defaults
from rotoc_torchrl.training.config import Preset, RunConfig, flatten
from rotoc_torchrl.training.migration import upgraded

CONFIG_MODULE = "rotoc_torchrl.configs"
CHOICE_KEYS = ("algorithm", "task", "setting", "preset", "seed")
PATH_KEYS = ("videos", "eval_videos", "run_dir")
PRESETS = get_args(Preset)


def _by_preset(*values: Any, _root_: DictConfig) -> Any:
    return values[PRESETS.index(_root_.preset)]


def _times(factor: int, value: Any) -> Any:
    # Anything else is left for the schema, which names the key that the user got wrong.
    return factor * value if isinstance(value, int) and value > 0 else factor


_register = partial(OmegaConf.register_new_resolver, replace=True)
_register("preset", _by_preset)
_register("by_task", lambda table, default, _root_: table.get(_root_.task, default))
_register("by_setting", lambda table, default, _root_: table.get(_root_.setting, default))
_register("times", _times)
_register("task_action_repeat", lambda task: task_defaults(task).action_repeat)
_register("task_batch_size", lambda task: task_defaults(task).batch_size)


def compose_config(overrides: Sequence[str] = (), config_dir: str | None = None) -> RunConfig:
    """The run that `rotoc train <overrides>` describes.

    Args:
        config_dir: a folder of further Hydra configs, such as `algorithm/mine.yaml`.
    """
    with composed(overrides, config_dir) as tree:
        return resolve(tree)


@contextmanager
def composed(
    overrides: Sequence[str], config_dir: str | None = None, with_hydra: bool = False
) -> Iterator[DictConfig]:
    """Hydra's tree, still unresolved. What goes wrong with it in the block is explained too."""
    overrides = [*search_path(config_dir), *map(quote_path, overrides)]
    with hydra_context():
        try:
            yield compose("config", overrides, return_hydra_config=with_hydra)
        except RotocError:
            raise
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise explain(error, overrides) from None


def run_dir_pattern(tree: DictConfig | None = None) -> str:
    """`run_dir` as it was written, with its `${...}`. Without a tree, the default one."""
    written: Any = OmegaConf.to_container(_unresolved("rotoc") if tree is None else tree)
    return str(written["run_dir"])


def default_settings(algorithm: str, task: str, setting: str, preset: str) -> dict[str, Any]:
    """What such a run has unless told otherwise, by dotted key. Empty for an unknown algorithm."""
    tree = _unresolved(algorithm)
    if tree is None or preset not in PRESETS:
        return {}
    tree.task, tree.setting, tree.preset = task, setting, preset
    values: Any = OmegaConf.to_container(tree, resolve=True)
    return flatten(values)


@cache
def _unresolved(algorithm: str) -> DictConfig | None:
    with hydra_context():
        try:
            return compose("config", [f"algorithm={literal(algorithm)}"])
        except HydraException:
            return None


def resolve(tree: DictConfig) -> RunConfig:
    return RunConfig.parse(_values(tree))


def _values(tree: DictConfig) -> Any:
    if tree.preset not in PRESETS:
        raise unknown("preset", str(tree.preset), PRESETS)
    return OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)


def read_overrides(path: Path, config_dir: str | None = None) -> list[str]:
    """The settings of a YAML file as overrides.

    Of a run's `config.yaml`, only those that its choices do not imply. The rest would outrank
    whatever another `algorithm` or `preset` sets, and leave nothing of it but the name.
    """
    stored = read_config(path)
    values = flatten(stored)
    if RunConfig.model_fields.keys() - stored.keys():
        return _as_overrides(values)

    def missed(given: dict[str, Any]) -> dict[str, Any]:
        with composed(_as_overrides(given), config_dir) as tree:
            implied = flatten(_values(tree))
        return {k: v for k, v in values.items() if k not in given and implied.get(k, ...) != v}

    # One value may move another's default, as `action_repeat` moves that of `warmup_steps`.
    kept = {key: values[key] for key in CHOICE_KEYS}
    while more := missed(kept):
        kept |= more
    for key in list(kept)[len(CHOICE_KEYS) :]:
        if not missed(fewer := {k: v for k, v in kept.items() if k != key}):
            kept = fewer
    return _as_overrides(kept)


def _as_overrides(values: dict[str, Any]) -> list[str]:
    return [f"{key}={literal(value)}" for key, value in values.items()]


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    except (OSError, yaml.YAMLError) as error:
        raise RotocError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise RotocError(f"cannot read {path}: expected lines of `key: value`")
    return upgraded(values)


def key_of(override: str) -> str:
    """What an override sets, however Hydra lets it be spelt: `key=`, `+key=` or `++key=`."""
    return override.partition("=")[0].lstrip("+")


def last_value(overrides: Sequence[str], key: str, default: str) -> str:
    return {key_of(item): item.partition("=")[2] for item in overrides}.get(key, default)


def quote_path(override: str) -> str:
    """Let a path hold what Hydra's grammar would not take: spaces, commas, any script."""
    start, _, value = override.partition("=")
    is_typed = value == "null" or re.fullmatch(r"\[.*\]|'.*'|\".*\"", value)
    is_path = key_of(override) in PATH_KEYS
    return f"{start}={literal(value)}" if is_path and not is_typed else override


def search_path(config_dir: str | None) -> list[str]:
    if config_dir is None:
        return []
    if not Path(config_dir).is_dir():
        raise RotocError(f"--config-dir {config_dir} is not a folder")
    # Hydra looks in the package first, and would pass over these in silence.
    for ours in Path(__file__).parents[1].glob("configs/*/*.yaml"):
        theirs = Path(config_dir, *ours.parts[-2:])
        if theirs.is_file() and not filecmp.cmp(ours, theirs, shallow=False):
            raise RotocError(f"{theirs} cannot replace the built-in config: give it another name")
    return [f"hydra.searchpath=[{literal(f'file://{Path(config_dir).resolve()}')}]"]


@contextmanager
def hydra_context() -> Iterator[None]:
    """Our config search path, even inside a caller's own Hydra application."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def explain(error: Exception, overrides: Sequence[str]) -> RotocError:
    message = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return unknown(group, name, error.options)
    if isinstance(error, OverrideParseException):
        return RotocError(f"cannot read {error.override!r}: expected key=value")
    if key := re.match(r"Could not override '(.+?)'", message):
        choices = [item for item in overrides if re.match(r"algorithm=|hydra\.searchpath=", item)]
        known: Any = OmegaConf.to_container(compose("config", choices))
        return unknown("key", key[1], flatten(known))
    if message.startswith("Config group override"):
        return RotocError("algorithm must be a name, such as algorithm=rotoc")
    if listed := re.match(r"Ambiguous value for argument '(.+)'", message):
        return RotocError(f"{listed[1]} lists several values: add -m to run a sweep")
    return RotocError(" ".join(message.split("\n")[:2]))
