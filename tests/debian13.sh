#!/usr/bin/env bash
# As root: what a newcomer on Debian 13 does, in a system made for the purpose. A user with sudo
# clones the last commit, runs the demo and the host's tests, makes and installs the packages, and
# traces a program with them once the clone is gone.
set -euo pipefail
checkout=$(readlink -f "$(dirname "$0")/..")

if (($# == 0)); then
  root=$(mktemp -d /var/tmp/auxreel-debian13.XXXXXX)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  debootstrap --variant=minbase --include=sudo,git trixie "$root"
  git -c safe.directory="$checkout" -C "$checkout" bundle create "$root/auxreel.bundle" HEAD
  # The compiler's cache is all that is kept for the next run.
  mkdir -p /var/cache/auxreel-debian13 "$root/ccache"
  # The mounts end with this namespace, however the run does.
  unshare --mount "$0" "$root"
  exit
fi

# A process in a chroot may not make user namespaces, so the new system becomes the real root.
mount --bind "$1" "$1"
cd "$1"
for folder in dev proc sys; do mount --rbind "/$folder" "$folder"; done
mount --bind /var/cache/auxreel-debian13 ccache
pivot_root . mnt
umount --lazy /mnt
hash -r

printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # Packages start no services.
chmod 755 /usr/sbin/policy-rc.d
useradd --create-home newcomer
chown newcomer /ccache
echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/newcomer
sudo --login --user newcomer bash -euxo pipefail <<'END'
{
  export CCACHE_DIR=/ccache
  git clone --quiet /auxreel.bundle auxreel
  cd auxreel
  ./dev demo
  ./dev test unit
  ./dev test e2e
  ./dev package
  sudo apt-get install -y -qq --no-install-recommends ./build/auxreel*.deb
  cd
  rm -rf auxreel
  auxreel capture --emulate -- sqlite3 :memory: 'select 1'
  auxreel report perf.data | grep sqlite3_step
} </dev/null
END
echo "All passed on Debian 13."
