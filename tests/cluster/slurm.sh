#!/usr/bin/env bash
# A two-node SLURM whose files are in DIR. It prints "ready", and runs until its standard input is closed.
# Start it in new network and process namespaces, so that it reaches nothing else and leaves nothing behind.
#
#   unshare --net --ipc --pid --fork --kill-child --mount-proc slurm.sh DIR
set -euo pipefail
dir=$1 host=$(hostname -s)
export SLURM_CONF=$dir/slurm.conf
mkdir -p "$dir"/{munge,state,n1,n2}

# MPICH names its shared memory after the job, and two test clusters at once both have a job 1.
mount -t tmpfs none /dev/shm
ip link set lo up
# With loopback alone, SLURM cannot resolve even 127.0.0.1.
ip link add br0 type bridge
ip address add 10.77.0.1/24 dev br0
ip link set br0 up

echo CgroupPlugin=cgroup/v1 >"$dir/cgroup.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge/socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
TmpFS=$dir/%n
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/controller.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=test Nodes=ALL Default=YES State=UP
END

(umask 077 && head -c 128 /dev/urandom >"$dir/munge/key")
# --force, because munged wants its socket's folders open to all users, and a test's folder is not.
munged --force --key-file "$dir/munge/key" --socket "$dir/munge/socket" --pid-file "$dir/munge/pid" \
    --log-file "$dir/munge/log" --seed-file "$dir/munge/seed"
slurmctld -c
slurmd -N n1
slurmd -N n2

until [[ $(sinfo --noheader --states idle --format %D) == 2 ]]; do
    ((SECONDS < 60)) || { tail "$dir"/*.log >&2 && exit 1; }
    sleep 0.2
done
echo ready
read -r || true
