"""t-SNE of z and c on a 20 × 15 grid of observations: Fig. 7 and F.1 to F.4."""

from rotoc_torchrl.analysis.probes import embedding, readout
from rotoc_torchrl.analysis.study import recipe

if __name__ == "__main__":
    with recipe(
        __doc__,
        algorithms=["rotoc", "rpc", "proto_rl", "db"],
        tasks=["walker_walk"],
        settings=["video"],
        out="reports/embedding",
    ) as study:
        runs = study.grid()
        study.train(runs)
        study.analyse(embedding, runs)
        # Not in the paper: what the pictures suggest, as numbers.
        study.analyse(readout, runs)
