"""The `rotoc` command. A subcommand's module loads only when it runs, so help is instant."""

import argparse
import os
from collections.abc import Sequence
from importlib import import_module

from rotoc_torchrl import __version__
from rotoc_torchrl.errors import plain_errors
from rotoc_torchrl.huge_pages import use_huge_pages

COMMANDS = {
    "train": (
        "[key=value ...]",
        "train an agent; the same command again resumes it",
        """\
common keys (default first):
  algorithm    rotoc, rotoc_no_reward, rotoc_no_kl, rotoc_no_infonce,
               rotoc_multistep, rotoc_grouped, sac, proto_rl, db, rpc,
               plan2explore, drqv2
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
    "report": (
        "RUN_OR_PARENT_OR_CSV ... out=DIR",
        "turn runs into a page, tables and figures",
        """\
A CSV of your own scores has the columns algorithm, task, setting, seed, step, return.
keys:
  out=report   the folder to write
  step         leave out evaluations after this step""",
    ),
    "probe": (
        "predictability|intrinsic-reward|embedding|readout RUN ... out=DIR",
        "analyse what the encoders of runs have learnt",
        """\
keys:
  out=probe    the folder to write
  data         the run whose replay supplies the observations
  episodes=100 how many of its episodes to use
  updates=1000 gradient steps of each predictability model
  step, seed=0, device=auto, trust=false""",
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


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    flags, words = parser.parse_known_args(argv)
    if stray := [word for word in words if word.startswith("-")]:
        parser.error(f"unknown option {stray[0]}; settings are written key=value")
    os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
    use_huge_pages()
    with plain_errors():
        import_module(f"rotoc_torchrl.commands.{flags.command}").run(words, flags)
