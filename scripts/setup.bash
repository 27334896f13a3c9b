# shellcheck shell=bash
# Sourced by the other scripts, from the top of the checkout. It installs what is missing, and says so.
#
#   CARGO_TARGET_DIR   where to build [~/.cache/keelson/target]
#   ROCKSDB_LIB_DIR    a built RocksDB 11.8 [conda-forge's if micromamba is installed; else cargo compiles one]

readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/keelson
readonly KUBECTL_VERSION=1.34.3 ROCKSDB_VERSION=11.8.1 ETCD_VERSION=3.5

say() { printf '\n==> %s\n' "$*" >&2; }

die() {
  echo "$0: $*" >&2
  exit 1
}

has() { type -P "$@" >/dev/null; }

# as_root CMD...: sudo would otherwise drop the search path, and with it kubectl.
as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    has sudo || die "labs with nodes need root, and sudo is not installed"
    sudo env "PATH=$PATH" "$@"
  fi
}

# patiently CMD...: a request that meets an election fails, and a server listens a moment after its container starts.
patiently() {
  local deadline=$((SECONDS + 120))
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || { "$@" && return; } || die "gave up on: $*"
    sleep 0.5
  done
}

apt_install() {
  has apt-get || die "this script installs with apt-get, which is missing. Install by hand: $*"
  say "Installing $*"
  as_root apt-get -qq -o DPkg::Lock::Timeout=600 update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y \
    --no-install-recommends "$@" >/dev/null
}

# conda_install FOLDER SPEC...
conda_install() {
  say "Fetching ${*:2} from conda-forge into $1"
  rm -rf "$1"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >/dev/null
}

# Looks for programs rather than packages, so that a containerd that came with Docker is kept.
install_packages() {
  local need missing=()
  for need in cc:gcc c++:g++ curl:curl ip:iproute2 iptables:iptables nft:nftables containerd:containerd runc:runc \
    mkfs.ext4:e2fsprogs "$@"; do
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

# unpack_debian FOLDER PACKAGE: Debian 13 has the right releases. The package is only unpacked, so no service starts.
unpack_debian() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  local apt=(apt-get -qq -o "Dir=$1/apt" -o APT::Sandbox::User=root)
  say "Fetching $2 from Debian into $1"
  [[ -e $keyring ]] && mkdir -p "$1"/apt/{etc/apt/{preferences,sources.list}.d,var/lib/apt/lists/partial} &&
    echo "deb [signed-by=$keyring] http://deb.debian.org/debian trixie main" >"$1/apt/etc/apt/sources.list" &&
    (cd "$1/apt" && "${apt[@]}" update && "${apt[@]}" download "$2" && dpkg-deb -x "$2"_*.deb "$1") &&
    rm -r "$1/apt"
}

# For the tests that compare our store with it. Fails if there is none to be had.
find_etcd() {
  local folder=$CACHE/etcd-$ETCD_VERSION
  [[ $(etcd --version 2>/dev/null) != *"Version: $ETCD_VERSION."* ]] || return 0
  [[ -x $folder/usr/bin/etcd ]] || unpack_debian "$folder" etcd-server || return
  PATH=$folder/usr/bin:$PATH
}

# For the test that pulls an image. Fails if there is none to be had.
find_registry() {
  local folder=$CACHE/docker-registry
  ! has docker-registry || return 0
  [[ -x $folder/usr/bin/docker-registry ]] || unpack_debian "$folder" docker-registry || return
  PATH=$folder/usr/bin:$PATH
}

# For the test that deploys a chart. Fails if there is none to be had.
find_helm() {
  local folder=$CACHE/helm
  ! has helm || return 0
  [[ -x $folder/bin/helm ]] || { has micromamba && conda_install "$folder" kubernetes-helm; } || return
  PATH=$PATH:$folder/bin
}

# For the test of the metrics and the alerts. Fails if there is none to be had.
find_promtool() {
  local folder=$CACHE/promtool
  ! has promtool || return 0
  [[ -x $folder/usr/bin/promtool ]] || unpack_debian "$folder" promtool || return
  PATH=$folder/usr/bin:$PATH
}

# Sets KEELSON_DEBIAN_ROOT to the files of a small Debian or Ubuntu that has what keelson's package depends on. It is this
# machine's release, from the mirror that its apt uses.
find_debian_root() {
  local release mirror packages=busybox-static,ca-certificates,containerd,containernetworking-plugins,dbus,e2fsprogs
  packages+=,iproute2,iptables,kmod,nftables,runc,systemd
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  export KEELSON_DEBIAN_ROOT=$CACHE/$release
  [[ ! -e $KEELSON_DEBIAN_ROOT.complete ]] || return 0
  has apt-get && { has debootstrap || apt_install debootstrap; } || return
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" | sed -n 1p)
  say "Making a small $release from $mirror in $KEELSON_DEBIAN_ROOT"
  mkdir -p "$CACHE" && as_root rm -rf "$KEELSON_DEBIAN_ROOT" &&
    as_root debootstrap --variant=minbase --include="$packages" "$release" "$KEELSON_DEBIAN_ROOT" "$mirror" >/dev/null &&
    as_root find "$KEELSON_DEBIAN_ROOT/var/cache/apt/archives" -name '*.deb' -delete &&
    touch "$KEELSON_DEBIAN_ROOT.complete"
}

# fetched_libraries PROGRAM: the name and path of each library that came with a fetched RocksDB, which no other machine has.
fetched_libraries() { ldd "$1" | awk '$3 ~ "^/" && $3 !~ "^(/usr)?/lib" { print $1, $3 }'; }

# For the test that runs them in a lab. Fails if there are none to be had.
find_kubernetes() {
  local folder=$CACHE/kubernetes-$KUBECTL_VERSION
  ! has kube-scheduler kube-controller-manager kubelet kube-proxy || return 0
  [[ -e $folder/complete ]] ||
    { has micromamba && conda_install "$folder" kubernetes-{server,node}="$KUBECTL_VERSION"; } || return
  touch "$folder/complete"
  PATH=$PATH:$folder/bin
}

# find_compose: sets COMPOSE to the words that run Docker Compose.
# shellcheck disable=SC2034
find_compose() {
  local folder=$CACHE/docker-compose
  COMPOSE=(docker compose)
  ! docker compose version &>/dev/null || return 0
  COMPOSE=("$folder/bin/docker-compose")
  [[ -x ${COMPOSE[0]} ]] || { has micromamba && conda_install "$folder" docker-compose; } || die "Docker Compose is missing"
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

# Without the examples, whose dependencies would switch on features that make every program larger.
build_release() {
  cargo build --locked --release --workspace --exclude crontab-operator --exclude gang-scheduler
}
