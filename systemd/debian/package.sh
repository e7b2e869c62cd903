#!/usr/bin/env bash
# usage: package.sh BUILD_DIR [OUTPUT_DIR]
# Makes auxreel-emulator_VERSION_amd64.deb and auxreel_VERSION_amd64.deb from a finished build, and
# prints their paths.
set -euo pipefail
umask 022
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/auxreel

DESTDIR=$root cmake --install "$build" --prefix /usr --strip >/dev/null
install -D -m 644 "$here/../auxreel.toml" "$root/etc/auxreel/auxreel.toml"
install -d "$root/etc/auxreel/push"
gzip -9n "$root"/usr/share/man/man?/*
install -D -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
echo /etc/auxreel/auxreel.toml >"$root/DEBIAN/conffiles"

# The emulator links Valgrind's core, which is under the GPL, so it has a package of its own.
emulator=$work/debian/auxreel-emulator
mkdir -p "$emulator"/{DEBIAN,usr/lib/auxreel}
mv "$root/usr/lib/auxreel/auxreel-emulator" "$emulator/usr/lib/auxreel"
install -D -m 644 /usr/share/doc/valgrind/copyright \
  "$emulator/usr/share/doc/auxreel-emulator/copyright.valgrind"

version=$("$build/bin/auxreel" --version | cut -d' ' -f2)
output=${2:-$build}

# pack NAME: the rest of its control file comes on standard input.
pack() {
  local folder=$work/debian/$1 package=$output/${1}_${version}_amd64.deb fields
  fields=$(cat)
  cat >"$folder/DEBIAN/control" <<END
Package: $1
Version: $version
Architecture: amd64
Maintainer: The auxreel project <root@localhost>
Installed-Size: $(du -sk "$folder" | cut -f1)
Section: devel
Priority: optional
$fields
END
  dpkg-deb --root-owner-group -Zzstd --build "$folder" "$package" >/dev/null
  echo "$package"
}

pack auxreel-emulator <<END
Depends: auxreel (= $version)
Built-Using: $(dpkg-query -W -f '${source:Package} (= ${source:Version})' valgrind)
Description: exact traces for auxreel on hosts without Intel PT
 The Valgrind tool behind auxreel's --emulate. It is a static program that links
 Valgrind's core, which is under the GNU General Public License, version 2.
END

touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 "$root"/usr/bin/*)
pack auxreel <<END
Depends: ${libraries#shlibs:Depends=}, systemd
Recommends: auxreel-emulator (= $version), libdebuginfod1, libcurl4
Suggests: linux-perf, libfmt-dev, libexpected-dev, libiberty-dev, libzstd-dev
Description: live recording daemon for perf events and Intel PT
 Opens perf events with AUX area tracing, decodes Intel PT as it arrives, and
 streams samples to clients on a Unix socket. With the command line and a C++
 client library.
END
