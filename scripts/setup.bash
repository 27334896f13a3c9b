# shellcheck shell=bash
# Sourced by the other scripts, from the top of the checkout. It installs what is missing, and says so.
#
#   CARGO_TARGET_DIR   where to build [~/.cache/keelson/target]
#   ROCKSDB_LIB_DIR    a built RocksDB 11.8 [conda-forge's if micromamba is installed; else cargo compiles one]

readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/keelson
readonly KUBECTL_VERSION=1.34.3 ROCKSDB_VERSION=11.8.1

say() { printf '\n==> %s\n' "$*" >&2; }

die() {
  echo "$0: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# as_root CMD...: sudo would otherwise drop the search path, and with it kubectl.
as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    has sudo || die "labs with nodes need root, and sudo is not installed"
    sudo env "PATH=$PATH" "$@"
  fi
}

apt_install() {
  has apt-get || die "this script installs with apt-get, which is missing. Install by hand: $*"
  say "Installing $*"
  as_root apt-get -qq -o DPkg::Lock::Timeout=600 update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y \
    --no-install-recommends "$@" >/dev/null
}

# conda_install FOLDER SPEC
conda_install() {
  say "Fetching $2 from conda-forge into $1"
  rm -rf "$1"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "$2" >/dev/null
}

# Looks for programs rather than packages, so that a containerd that came with Docker is kept.
install_packages() {
  local need missing=()
  for need in cc:gcc c++:g++ curl:curl ip:iproute2 iptables:iptables nft:nftables containerd:containerd runc:runc "$@"; do
    has "${need%:*}" || missing+=("${need#*:}")
  done
  [[ -x /usr/lib/cni/bridge || -x /usr/libexec/cni/bridge || -x /opt/cni/bin/bridge ]] ||
    missing+=(containernetworking-plugins)
  has busybox && ! ldd "$(command -v busybox)" &>/dev/null || missing+=(busybox-static)
  # RocksDB's bindings are generated with libclang, which needs its own headers.
  compgen -G '/usr/lib*/llvm*/lib*/libclang*.so*' >/dev/null &&
    compgen -G '/usr/lib*/llvm*/lib*/clang/*/include/stddef.h' >/dev/null || missing+=(libclang-dev)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

find_rocksdb() {
  local folder=$CACHE/rocksdb-$ROCKSDB_VERSION
  [[ -z ${ROCKSDB_LIB_DIR:-} ]] || return 0
  if [[ -e $folder/complete ]] || { has micromamba && conda_install "$folder" "rocksdb=$ROCKSDB_VERSION"; }; then
    touch "$folder/complete"
    export ROCKSDB_LIB_DIR=$folder/lib
  else
    unset ROCKSDB_LIB_DIR
    say "RocksDB comes from source, which adds about 17 CPU minutes to the first build. With micromamba it is fetched."
  fi
}

has_recent_kubectl() {
  [[ $(kubectl version --client -o json 2>/dev/null) =~ \"minor\":\ *\"([0-9]+) ]] && ((BASH_REMATCH[1] >= 33))
}

# download_kubectl FOLDER
download_kubectl() {
  local url sum
  url=https://dl.k8s.io/release/v$KUBECTL_VERSION/bin/linux/$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')/kubectl
  say "Downloading kubectl $KUBECTL_VERSION into $1"
  mkdir -p "$1/bin" &&
    sum=$(curl -fsSL --connect-timeout 10 "$url.sha256") &&
    curl -fsSL --connect-timeout 10 -o "$1/download" "$url" &&
    sha256sum --check --quiet <<<"$sum  $1/download" &&
    install "$1/download" "$1/bin/kubectl" &&
    rm "$1/download"
}

find_kubectl() {
  local folder=$CACHE/kubectl-$KUBECTL_VERSION
  ! has_recent_kubectl || return 0
  if [[ -x $folder/bin/kubectl ]] ||
    { has micromamba && conda_install "$folder" "kubernetes-client=$KUBECTL_VERSION"; } ||
    download_kubectl "$folder"; then
    PATH=$folder/bin:$PATH
  else
    has kubectl || apt_install kubernetes-client
    say "Using an older kubectl, as $KUBECTL_VERSION could not be had. Tests of newer features may fail with it."
  fi
}

# setup [PROGRAM:PACKAGE...]: makes the machine ready to build keelson and run labs, and installs these too.
setup() {
  [[ $(uname -s) == Linux ]] || die "keelson runs on Linux"
  PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin
  has cargo || die "Rust is not installed; see https://rustup.rs"
  CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$CACHE/target}")
  export CARGO_TARGET_DIR
  install_packages "$@"
  find_rocksdb
  find_kubectl
}
