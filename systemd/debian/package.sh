#!/usr/bin/env bash
# usage: package.sh BUILD_DIR [OUTPUT_DIR]
# Makes auxreel_VERSION_amd64.deb from a finished build, and prints its path.
set -euo pipefail
umask 022
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/auxreel

DESTDIR=$root cmake --install "$build" --prefix /usr --strip >/dev/null
install -D -m 644 "$here/../auxreel.toml" "$root/etc/auxreel/auxreel.toml"
gzip -9n "$root"/usr/share/man/man?/*
install -D -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
echo /etc/auxreel/auxreel.toml >"$root/DEBIAN/conffiles"

version=$("$build/bin/auxreel" --version | cut -d' ' -f2)
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 "$root"/usr/bin/* "$root"/usr/lib/auxreel/*.so)
cat >"$root/DEBIAN/control" <<END
Package: auxreel
Version: $version
Architecture: amd64
Maintainer: The auxreel project <root@localhost>
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, systemd
Recommends: qemu-user, libdebuginfod1
Suggests: linux-perf, libfmt-dev, libexpected-dev, libiberty-dev, libzstd-dev
Section: devel
Priority: optional
Description: live recording daemon for perf events and Intel PT
 Opens perf events with AUX area tracing, decodes Intel PT as it arrives, and
 streams samples to clients on a Unix socket. With the command line and a C++
 client library.
END
package=${2:-$build}/auxreel_${version}_amd64.deb
dpkg-deb --root-owner-group -Zzstd --build "$root" "$package" >/dev/null
echo "$package"
