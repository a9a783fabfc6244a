#!/usr/bin/env bash
# Runs COMMAND with two hosts, 10.77.0.2 and 10.77.0.3, that are network namespaces on one bridge. On each,
# DIR/local is that host's own disk, DIR/disks/HOST, and the other's is out of reach. DIR/remote stands in
# for ssh, and DIR/bytes-HOST gets the number of bytes that the host sent.
#
#   unshare --net --ipc --pid --fork --kill-child --mount-proc hosts.sh DIR COMMAND...
set -euo pipefail
dir=$1 hosts=(10.77.0.2 10.77.0.3)
shift

# The namespaces' names stay inside this mount namespace.
mkdir -p /run/netns "$dir/local"
mount -t tmpfs none /run/netns
ip link set lo up
ip link add br0 type bridge
ip address add 10.77.0.1/24 dev br0
ip link set br0 up
for host in "${hosts[@]}"; do
    ip netns add "$host"
    ip link add "port${host##*.}" type veth peer name eth0 netns "$host"
    ip link set "port${host##*.}" master br0 up
    ip -netns "$host" address add "$host/24" dev eth0
    ip -netns "$host" link set eth0 up
    ip -netns "$host" link set lo up
done

cat >"$dir/remote" <<'END'
#!/usr/bin/env bash
while [[ $1 == -* ]]; do shift; done
dir=$(dirname "$0") host=$1
shift
exec ip netns exec "$host" unshare --uts sh -ec "hostname host${host##*.}
    mount --bind '$dir/disks/$host' '$dir/local'
    mount -t tmpfs none '$dir/disks'
    $*"
END
chmod +x "$dir/remote"

"$@"
for host in "${hosts[@]}"; do
    ip netns exec "$host" cat /sys/class/net/eth0/statistics/tx_bytes >"$dir/bytes-$host"
done
