#!/usr/bin/env bash
# The soak on real NFSv4.2, inside an emulated machine that has no network: a server, and two clients.
# usage, as root on Debian 12: tests/soak/nfs.sh WORK_FOLDER SITE_PACKAGES
# SITE_PACKAGES holds cas's dependencies for Python 3.11. Needs debootstrap, cpio and qemu-system-x86.
set -euo pipefail
work=$(realpath -m "$1") packages=$(realpath "$2") project=$(realpath "$(dirname "$0")/../..")
root=$work/root
mkdir -p "$work"

if [ ! -e "$work/vmlinuz" ]; then
  debootstrap --variant=minbase --include=python3,nfs-kernel-server,iproute2,kmod,netbase bookworm "$root" >"$work/debootstrap.log"
  (cd "$work" && apt-get download "$(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $2}')")
  dpkg-deb -x "$work"/linux-image-*.deb "$work/kernel"
  version=$(ls "$work/kernel/lib/modules")
  (cd "$work/kernel/lib/modules" && mkdir -p "$root/lib/modules" && cp -r --parents "$version"/modules.* \
    "$version"/kernel/{crypto,lib,arch,fs/{9p,ext4,jbd2,mbcache.ko,netfs,fscache,nfs*,lockd},net/{9p,sunrpc,dns_resolver}} \
    "$version"/kernel/drivers/{virtio,block/virtio_blk.ko,net/veth.ko} "$root/lib/modules")
  chroot "$root" depmod "$version"
  rm -rf "$root"/var/cache/apt "$root"/usr/share/{doc,locale,man}
  cp "$work"/kernel/boot/vmlinuz-* "$work/vmlinuz"
fi
cp "$project/tests/soak/nfs-guest.sh" "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$work/initrd"
rm -f "$work/disk" && truncate -s 2G "$work/disk" && mkfs.ext4 -q "$work/disk"

timeout 1800 qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 2 -m 4G -nic none -nographic -no-reboot \
  -kernel "$work/vmlinuz" -initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
  -drive "file=$work/disk,format=raw,if=virtio" \
  -virtfs "local,path=$project,mount_tag=project,security_model=none,readonly=on" \
  -virtfs "local,path=$packages,mount_tag=packages,security_model=none,readonly=on" </dev/null | tee "$work/console.log"
grep -q 'RESULT: soak passed, control failed' "$work/console.log"
