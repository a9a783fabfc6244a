#!/usr/bin/env bash
# Runs DIR/site-I/run.sh for sites 0, 1 and 2 at once, each as a user of its own in a network namespace of its
# own, whose only route leads to a mosquitto at 10.78.0.1 with the configuration DIR/mosquitto.conf. Each
# site's folder is its user's alone, and is /mnt/site-I. The users can read the READABLE folders.
#
#   unshare --net --ipc --pid --fork --kill-child --mount-proc institutions.sh DIR READABLE...
set -euo pipefail
dir=$1 broker=10.78.0.1
shift

# All mounts, and the namespaces' names, stay inside this mount namespace.
mkdir -p /run/netns
mount -t tmpfs none /run/netns
mount -t tmpfs -o mode=755 none /mnt
ip link set lo up
ip address add "$broker/32" dev lo
mosquitto -c "$dir/mosquitto.conf" 2>"$dir/mosquitto.log" &

for site in 0 1 2; do
    ip netns add "site$site"
    ip link add "port$site" type veth peer name eth0 netns "site$site"
    ip link set "port$site" up
    ip route add "10.78.1.$site/32" dev "port$site"
    ip -netns "site$site" address add "10.78.1.$site/32" dev eth0
    ip -netns "site$site" link set eth0 up
    ip -netns "site$site" link set lo up
    ip -netns "site$site" route add "$broker/32" dev eth0
    chown -R "6100$site:6100$site" "$dir/site-$site"
    chmod 700 "$dir/site-$site"
    mkdir "/mnt/site-$site"
    mount --bind "$dir/site-$site" "/mnt/site-$site"
done

# Python and the code may lie below a folder that only root can enter, such as /root. Cover it with an open one.
readable=("$@")
for n in "${!readable[@]}"; do
    mkdir "/mnt/readable-$n"
    mount --bind "${readable[n]}" "/mnt/readable-$n"
done
for n in "${!readable[@]}"; do
    for ((folder_count = 2; folder_count < 30; folder_count++)); do
        above=$(cut -d/ -f"1-$folder_count" <<<"${readable[n]}")
        if [[ $above != "${readable[n]}" && -d $above && $(stat -c %A "$above") != *[xt] ]]; then
            mount -t tmpfs -o mode=755 none "$above"
        fi
    done
done
for n in "${!readable[@]}"; do
    (umask 022 && mkdir -p "${readable[n]}")
    mount --bind "/mnt/readable-$n" "${readable[n]}"
done

sites=()
for site in 2 0 1; do
    ip netns exec "site$site" setpriv --reuid "6100$site" --regid "6100$site" --clear-groups \
        env --chdir "/mnt/site-$site" HOME="/mnt/site-$site" sh -e run.sh &
    sites+=($!)
done
for process in "${sites[@]}"; do wait "$process"; done
