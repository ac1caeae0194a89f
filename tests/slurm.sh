#!/usr/bin/env bash
# Run the tiny config through profiles/slurm on a real one-node Slurm: `make test-slurm`.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The cluster lives in
# its own network, mount and process namespaces, so it touches no real one and ends with the script.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH="$root/.venv/bin:$PATH"

run() {
  snakemake --snakefile "$root/Snakefile" --configfile "$root/config/tiny.yaml" "$work/extra.yaml" "$@"
}

if [ $# -eq 0 ]; then
  [ "$(id -u)" = 0 ] || { echo "This needs root." >&2; exit 1; }
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir "$work/cluster" "$work/local"
  echo "not a checkpoint" > "$work/broken.pt"
  cat > "$work/extra.yaml" <<YAML
run: {models: [resnet18, broken]}
models:
  broken: {backend: timm, name: resnet18, pretrained: $work/broken.pt}
YAML
  (cd "$work/cluster" && run --cores 2 fetch)
  (cd "$work/local" && run --cores 2 results/metrics/tiny/resnet18.csv --config 'datasets={tiny: {embedding_jobs: 1}}')
  unshare --net --mount --pid --fork --mount-proc bash "$0" "$work"
  exit
fi

work=$1
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir -p "$work"/{etc,state,spool} /etc/slurm /run/munge
mount --bind "$work/etc" /etc/slurm
mount -t tmpfs -o mode=755 tmpfs /run/munge
mkfifo "$work/gpu0"
head -c 1024 /dev/urandom > "$work/munge.key"
chmod 600 "$work/munge.key"
node=$(hostname -s)
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MinJobAge=7200
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000 Gres=gpu:1
PartitionName=all Nodes=$node Default=YES MaxTime=INFINITE State=UP
CONF
echo "Name=gpu File=$work/gpu0" > /etc/slurm/gres.conf
echo "CgroupPlugin=cgroup/v1" > /etc/slurm/cgroup.conf
munged --force --key-file "$work/munge.key" --log-file "$work/munge.log" --seed-file "$work/seed"
slurmctld
slurmd
for _ in $(seq 30); do sinfo --noheader --format %T | grep -qx idle && break; sleep 1; done

# There is no network in here, so this also shows that `fetch` was enough.
cd "$work/cluster"
if run --profile "$root/profiles/slurm" --retries 1 --slurm-init-seconds-before-status-checks 5 2>&1 | tee "$work/run.log"; then
  echo "The broken model should have failed the run." >&2
  exit 1
fi
scontrol show jobs --oneliner > "$work/jobs.txt"
python "$root/tests/slurm_outcome.py" "$work"
