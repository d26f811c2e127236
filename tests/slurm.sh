#!/usr/bin/env bash
# Starts a one-node Slurm of its own, runs the tests that need it, and stops it.
# Run it as root on a disposable machine, after: apt-get install slurm-wlm munge
set -euo pipefail
cd "$(dirname "$0")/.."
state=$(mktemp -d)
chmod 755 "$state"
daemons=()
trap 'scancel --me || true; kill "${daemons[@]}"; wait; rm -rf "$state"' EXIT

export SLURM_CONF=$state/slurm.conf
host=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=low Nodes=$host Default=YES PriorityTier=1
PartitionName=urgent Nodes=$host PriorityTier=2
CONF
mkdir "$state/controller" "$state/node"
mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munged.pid" --seed-file "$state/munge.seed" 2>"$state/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D >"$state/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D >"$state/slurmd.log" 2>&1 &
daemons+=($!)

for _ in $(seq 30); do
  [ "$(sinfo --noheader --partition low --format %t 2>/dev/null)" = idle ] && break
  sleep 1
done
.venv/bin/pytest -m slurm tests/test_slurm.py "$@" || { tail -n 20 "$state"/*.log; exit 1; }
