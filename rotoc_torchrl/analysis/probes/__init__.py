"""Analyses of trained encoders. Each takes run folders and `ProbeOptions`, and writes files."""

from rotoc_torchrl.analysis.probes.data import ProbeOptions
from rotoc_torchrl.analysis.probes.embedding import embedding
from rotoc_torchrl.analysis.probes.intrinsic_reward import intrinsic_reward
from rotoc_torchrl.analysis.probes.predictability import predictability
from rotoc_torchrl.analysis.probes.readout import readout

PROBES = {
    "predictability": predictability,
    "intrinsic-reward": intrinsic_reward,
    "embedding": embedding,
    "readout": readout,
}
__all__ = ["PROBES", "ProbeOptions", "embedding", "intrinsic_reward", "predictability", "readout"]
