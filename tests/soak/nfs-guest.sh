#!/bin/bash
# The emulated machine's init; see nfs.sh.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH=/project:/packages OPENBLAS_NUM_THREADS=1
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev
modprobe -a virtio_pci virtio_blk 9p 9pnet_virtio crc32c_generic ext4 nfsd nfsv4 veth
mkdir -p /project /packages /export /client{1,2} /run/netns && chmod 1777 /tmp
for tag in project packages; do mount -t 9p -o ro,cache=loose,msize=512000 $tag /$tag; done
mount /dev/vda /export

ip link set lo up
mount -t nfsd nfsd /proc/fs/nfsd
echo '/export 10.9.0.0/16(rw,fsid=0,no_root_squash,no_subtree_check,sync)' >/etc/exports
exportfs -r && rpc.mountd -N 3 && rpc.nfsd -N 3 --lease-time 10 --grace-time 10 4

# Two loopback mounts would be one client, so each gets a network and a host name of its own.
for n in 1 2; do
  ip netns add client$n
  ip link add server$n type veth peer name eth0 netns client$n
  ip addr add 10.9.$n.1/24 dev server$n && ip link set server$n up
  ip -n client$n addr add 10.9.$n.2/24 dev eth0 && ip -n client$n link set eth0 up
  nsenter --net=/run/netns/client$n unshare --uts sh -c \
    "hostname client$n && mount -t nfs4 -o vers=4.2,timeo=20 10.9.$n.1:/ /client$n"
done
grep nfs4 /proc/mounts

soak() { python3 /project/tests/soak/soak.py "$@"; }
trial() {
  local name=$1 kills=$2 cuts=$3 && shift 3
  soak init /export/$name /tmp/$name
  for n in 1 2; do
    soak run /client$n/$name /tmp/$name --kills $kills --pause 3 --writers 2 --readers 1 --partitions "$@" &
  done
  until [ "$(grep -c ready /tmp/$name/ledger)" = 2 ]; do sleep 1; done
  for cut in $(seq $cuts); do
    sleep 20
    echo "cutting client $((cut % 2 + 1)) off for longer than its lease"
    ip link set server$((cut % 2 + 1)) down && sleep 15 && ip link set server$((cut % 2 + 1)) up
  done
  wait
  soak verify /export/$name /tmp/$name
}
trial soak 60 5 && soak=passed || soak=failed
trial control 8 0 --control && control=passed || control=failed
echo "RESULT: soak $soak, control $control"
echo o >/proc/sysrq-trigger && sleep 10
