# shellcheck shell=bash
# Installs what ./dev needs: system packages with apt, Python packages into build/venv.

fail() {
  printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
  exit 1
}

# os_field NAME
os_field() { sed -n "s/^$1=\"\{0,1\}\([^\"]*\).*/\1/p" /etc/os-release 2>/dev/null; }

# Debian 12 or Ubuntu 24.04, or newer. Debian's testing has no number.
has_apt_packages() {
  local version
  version=$(os_field VERSION_ID)
  version=${version%%.*}
  case $(os_field ID) in
    debian) ((${version:-99} >= 12)) ;;
    ubuntu) ((${version:-0} >= 24)) ;;
    *) false ;;
  esac
}

# One line for each need of a group: its Debian package, and how to find it elsewhere.
needs_of() {
  local boost=libboost-dev
  if [[ $(os_field ID) == debian && $(os_field VERSION_ID) == 12 ]]; then boost=libboost1.81-dev; fi
  case $1 in
    build)
      printf '%s\n' "g++ program c++" "cmake program cmake" "ninja-build program ninja" "ccache optional" \
        "mold optional" "protobuf-compiler program protoc" "$boost header boost/url.hpp" \
        "libprotobuf-dev header google/protobuf/message.h" "librocksdb-dev header rocksdb/db.h" \
        "libspdlog-dev header spdlog/logger.h" "libfmt-dev header fmt/core.h" \
        "libyaml-cpp-dev header yaml-cpp/yaml.h" "libssl-dev header openssl/ssl.h" "libsnappy-dev header snappy.h" \
        "liblz4-dev header lz4.h" "libzstd-dev header zstd.h" "libbz2-dev header bzlib.h" "zlib1g-dev header zlib.h" \
        "libre2-dev header re2/re2.h" "libeigen3-dev header eigen3/Eigen/Core" \
        "libssh-dev header libssh/libssh.h" "libhwloc-dev header hwloc.h" "libncurses-dev header curses.h" \
        "libcurl4-openssl-dev header curl/curl.h" "libpmix-dev header pmix_server.h" \
        "libudev-dev optional" "liburing-dev optional"
      ;;
    python) printf '%s\n' "python3-venv program python3" "ca-certificates optional" ;;
    trainer)
      printf '%s\n' "libgloo-dev header gloo/algorithm.h" "libstb-dev header stb/stb_image.h" \
        "libcli11-dev header CLI/CLI.hpp"
      ;;
    data) echo "dataset-fashion-mnist optional" ;;
    test)
      printf '%s\n' "libgtest-dev header gtest/gtest.h" "libgmock-dev header gmock/gmock.h" "strace program strace"
      ;;
    etcd) echo "etcd-server program etcd" ;;
    network) echo "iproute2 program ip" ;;
    containers)
      printf '%s\n' "podman program podman" "runc program runc" "uidmap program newuidmap" "skopeo program skopeo" \
        "docker-registry program docker-registry" "busybox-static program busybox" "apache2-utils program htpasswd" \
        "git program git" "curl program curl" "openssl program openssl" "procps program pkill" \
        "pypy3 program pypy3" "socat program socat" "openssh-client program ssh" "rsync program rsync" \
        "pdsh program pdsh" "squashfs-tools-ng program sqfs2tar"
      ;;
    consoles) printf '%s\n' "tmux program tmux" "chromium program chromium" "prometheus program prometheus" "fonts-inter optional" ;;
    package) echo "dpkg-dev optional" ;;
    hosts)
      printf '%s\n' "mmdebstrap program mmdebstrap" "systemd-container program systemd-nspawn" \
        "openssh-client program ssh" "faketime program faketime" "man-db program man" "zsh program zsh" "fish program fish" \
        "e2fsprogs program mkfs.ext4"
      ;;
    sshd) printf '%s\n' "openssh-server program sshd" "openssh-client program ssh" "rsync program rsync" ;;
    torrent) echo "python3-libtorrent optional" ;;
    releases) echo "libcli11-dev header CLI/CLI.hpp" ;;
    mpi)
      printf '%s\n' "openmpi-bin program mpirun" "libopenmpi-dev program mpicc" "mpich program mpiexec.mpich" \
        "libmpich-dev program mpicc.mpich"
      ;;
    slurm)
      printf '%s\n' "slurmctld program slurmctld" "slurmd program slurmd" "slurm-client program sbatch" "munge program munged"
      ;;
    vm) printf '%s\n' "qemu-system-x86 program qemu-system-x86_64" "crun program crun" "e2fsprogs program mke2fs" ;;
    fuzz) printf '%s\n' "clang-19 program clang++-19" "libclang-rt-19-dev optional" ;;
    lint)
      printf '%s\n' "clang-format-19 program clang-format-19" "clang-tidy-19 program clang-tidy-19" \
        "shellcheck program shellcheck"
      ;;
  esac
}

# is_present PACKAGE KIND NAME
is_present() {
  if has_apt_packages; then
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
  elif [[ $2 == program ]]; then
    command -v "$3" >/dev/null
  elif [[ $2 == header ]]; then
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$3" | c++ -E -x c++ - &>/dev/null
  fi
}

apt_install() {
  local sudo=()
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing, and there is no sudo" "as root, run: apt-get install $*"
    sudo=(sudo)
  fi
  echo "installing $*" >&2
  local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
  # One broken source of somebody else's must not stop the installation.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null ||
    fail "apt could not install the packages" "as root, run: apt-get install $*"
}

# need_packages GROUP...
need_packages() {
  local missing=() described=() group package kind name
  for group in "$@"; do
    while read -r package kind name; do
      if is_present "$package" "$kind" "$name"; then continue; fi
      missing+=("$package")
      described+=("the $kind $name (Debian's $package)")
    done < <(needs_of "$group")
  done
  if ((${#missing[@]} == 0)); then return; fi
  if has_apt_packages; then
    apt_install "${missing[@]}"
    return
  fi
  printf 'missing: %s\n' "${described[@]}" >&2
  fail "./dev installs packages only on Debian 12+ and Ubuntu 24.04+" "install the above, then run it again"
}

# need_python NAME installs tools/requirements/NAME.txt, unless that has been done since any of them changed.
need_python() {
  local python=python3 stamp=build/venv/installed-$1
  # The one that python3-venv belongs to.
  if has_apt_packages; then python=/usr/bin/python3; fi
  if [[ ! -x build/venv/bin/pip ]]; then $python -m venv build/venv; fi
  if [[ $(cat "$stamp" 2>/dev/null) == "$(cat tools/requirements/*.txt)" ]]; then return; fi
  echo "installing tools/requirements/$1.txt into build/venv" >&2
  build/venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement "tools/requirements/$1.txt" >&2
  cat tools/requirements/*.txt >"$stamp"
}
