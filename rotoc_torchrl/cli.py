"""The `rotoc` command. A subcommand's module loads only when it runs, so help is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from rotoc_torchrl import __version__
from rotoc_torchrl.errors import RotocError

COMMANDS = {
    "train": (
        "[key=value ...]",
        "train an agent; the same command again resumes it",
        """\
common keys (default first):
  algorithm    rotoc, sac
  task         cartpole_swingup, or any dm_control suite task as domain_task
  setting      standard, noise, video
  videos       a clip, a folder, a glob or davis; eval_videos defaults to it
  preset       paper, quick (minutes on two cores), smoke (seconds)
  steps        simulator steps, 1,000 to an episode
  seed, device, run_dir, eval_every, eval_episodes, logger
--show lists every key.

example:
  rotoc train preset=quick setting=noise seed=1""",
    ),
    "eval": (
        "RUN [key=value ...]",
        "score a run in any setting; the last line is JSON",
        """\
keys:
  setting, videos, video_pool, video_redraw, task   default: the run's own
  episodes=10  seed=0  device=auto
  step         a snapshot, instead of the last checkpoint
  out          write the first episode to a .mp4 or .gif
  trust=false  allow the run to import code from outside the package""",
    ),
    "export": (
        "RUN out=policy.onnx",
        "write a run's policy as ONNX (.onnx) or torch.export (.pt2)",
        """\
keys:
  step         a snapshot, instead of the last checkpoint
  trust=false  allow the run to import code from outside the package""",
    ),
    "preview": (
        "[key=value ...] out=preview.png",
        "show what the agent will see, as a .png, .gif or .mp4",
        "Takes the keys of rotoc train.",
    ),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rotoc", description="ROTOC on TorchRL.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (usage, summary, details) in COMMANDS.items():
        command = commands.add_parser(
            name,
            usage=f"rotoc {name} {usage}",
            help=summary,
            description=summary,
            epilog=details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in ("train", "preview"):
            command.add_argument("--config", metavar="FILE", help="a YAML file of settings")
            command.add_argument("--config-dir", metavar="DIR", help="a folder of Hydra configs")
        if name == "train":
            command.add_argument("-m", "--multirun", action="store_true", help="sweep: seed=0,1,2")
            command.add_argument("--show", action="store_true", help="print the settings and exit")
    return parser


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process with a message and a status, in place of a traceback."""
    try:
        yield
    except RotocError as error:
        print(f"rotoc: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    flags, words = parser.parse_known_args(argv)
    if stray := [word for word in words if word.startswith("-")]:
        parser.error(f"unknown option {stray[0]}; settings are written key=value")
    os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
    with plain_errors():
        import_module(f"rotoc_torchrl.commands.{flags.command}").run(words, flags)
