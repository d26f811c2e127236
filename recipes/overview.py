"""Parameter counts, and the tasks in the three settings: Table E.3 and Fig. 3. Trains nothing."""

from contextlib import closing

import torch

from rotoc_torchrl.analysis.output import Table
from rotoc_torchrl.analysis.study import recipe
from rotoc_torchrl.tasks import PAPER_TASKS
from rotoc_torchrl.training.building import build_agent, build_env
from rotoc_torchrl.training.media import write_grid

if __name__ == "__main__":
    with recipe(
        __doc__,
        tasks=list(PAPER_TASKS),
        settings=["standard", "noise", "video"],
        out="reports/overview",
    ) as study:
        study.train([])
        cpu, out = torch.device("cpu"), study.options.out
        counts = {}
        for config in study.grid(algorithms=["rotoc", "rpc", "db", "proto_rl"]):
            if config.algorithm not in counts:
                weights = build_agent(config, 1, cpu).representation.parameters()
                counts[config.algorithm] = sum(w.numel() for w in weights if w.requires_grad)
        caption = "Learnable parameters of the representation, for one action dimension."
        Table("parameters", caption, ["method", "parameters"], list(counts.items())).write(out)

        rows = {setting: [] for setting in study.options.settings}
        for config in study.grid():
            with closing(build_env(config, cpu)) as env:
                rows[config.setting].append(env.reset()["pixels"][-3:])
        write_grid(out / "tasks.png", list(rows.values()))
        print(f"Wrote {out}.")
