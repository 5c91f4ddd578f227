#!/usr/bin/env bash
# Usage: package.sh BUILD_DIR DIST_DIR. Packs the programs that have been built there.
set -euo pipefail
umask 022
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
build=$(readlink -f "$1")
mkdir -p "$2"
dist=$(readlink -f "$2")
version=$("$build/bin/muster-supervisor" --version | cut -d' ' -f2)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
tree=$stage/muster-$version

oldest_glibc() { objdump --dynamic-syms "$tree"/bin/* | grep -o 'GLIBC_[0-9.]*[0-9]' | cut -d_ -f2 | sort -V | tail -n1; }

# The programs contain these libraries, whose licences ask for their notices.
copy_notices() {
  local package
  mkdir "$tree/share/doc/muster/licenses"
  for package in libbz2-dev libeigen3-dev libfmt-dev libhwloc-dev liblz4-dev libncurses-dev libprotobuf-dev \
    libre2-dev librocksdb-dev libsnappy-dev libspdlog-dev libssl-dev liburing-dev libyaml-cpp-dev libzstd-dev zlib1g-dev; do
    if [[ -f /usr/share/doc/$package/copyright ]]; then
      cp "/usr/share/doc/$package/copyright" "$tree/share/doc/muster/licenses/${package%-dev}"
    fi
  done
}

pack_deb() {
  local root=$stage/deb architecture depends script
  architecture=$(dpkg --print-architecture)
  mkdir -p "$root/DEBIAN" "$root/lib/systemd/system" "$stage/debian"
  mv "$tree" "$root/usr"
  cp "$root"/usr/share/muster/config/systemd/* "$root/lib/systemd/system"
  mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
  mv "$root/usr/share/doc/muster/LICENSE" "$root/usr/share/doc/muster/copyright"
  gzip -9n "$root"/usr/share/man/man1/*
  # Not for muster-ssh, which nodes can do without.
  touch "$stage/debian/control"
  depends=$(cd "$stage" && dpkg-shlibdeps -O "$root"/usr/bin/muster{,-agent,-scheduler,-supervisor} 2>/dev/null)
  sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$(du -sk "$root" | cut -f1)/" \
    -e "s/@DEPENDS@/${depends#*=}/" "$here/debian/control" >"$root/DEBIAN/control"
  for script in postinst prerm postrm; do install -m 755 "$here/debian/$script.sh" "$root/DEBIAN/$script"; done
  (cd "$root" && find usr lib -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$dist/muster_${version}_$architecture.deb" >/dev/null
}

cmake --install "$build" --prefix "$tree" --strip >/dev/null
copy_notices
glibc=$(oldest_glibc)
"$here/check_glibc.sh" "$tree"/bin/*
tar --create --gzip --owner=0 --group=0 --sort=name --file "$dist/muster-$version.tar.gz" --directory "$stage" "muster-$version"
if command -v dpkg-shlibdeps >/dev/null; then pack_deb; else echo "without dpkg-dev there is no .deb" >&2; fi
"${PYTHON:-python3}" -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir "$dist" "$here/../python"
ls "$dist"/muster[-_]*"$version"*
echo "the programs need $(uname -m) and glibc $glibc or newer" >&2
