#!/bin/bash
# A real single-node Kubernetes for tests: etcd, apiserver, controller-manager, scheduler,
# kubelet, containerd and runc, with no Docker and no registry. Needs root, Debian 12, micromamba.
#
#   cluster.sh [up]             install what is missing, start a fresh cluster, wait until it is usable
#   cluster.sh exec CMD...      run CMD inside the cluster's namespaces (kubectl, helm, ctr are on PATH)
#   cluster.sh restart-kubelet  kill and start the kubelet (device plugins must register again)
#   cluster.sh image DIR NAME   import a directory as an image
#   cluster.sh down             stop everything; remove namespaces, mounts, cgroups and state (logs stay)
#
# Everything runs in its own network, mount, PID, IPC, UTS and cgroup namespaces. The network
# namespace has no link to the outside. Inside, /run, /var/lib and /var/log are folders of $S.
set -euo pipefail
SELF=$(readlink -f "$0")
BASE=${K8S_BASE:-${TMPDIR:-/tmp}/k8s-test}
K8S_VERSION=${K8S_VERSION:-1.34.3}
CONTAINERD_SUITE=${CONTAINERD_SUITE:-trixie}   # bookworm 1.6 (no CDI), trixie 1.7, forky 2.x
GATES=${K8S_GATES-DRAConsumableCapacity=true}  # set K8S_GATES= for versions before 1.34
T=$BASE/tools S=$BASE/state LOG=$BASE/logs
KUBE=$T/k8s-$K8S_VERSION
NODE=127.0.0.1   # --node-ip refuses loopback, but a node *named* 127.0.0.1 gets that address
INNER_ENV=(env -i HOME="$S" KUBECONFIG="$S/kubeconfig" CONTAINERD_NAMESPACE=k8s.io
  K8S_BASE="$BASE" K8S_VERSION="$K8S_VERSION" CONTAINERD_SUITE="$CONTAINERD_SUITE" K8S_GATES="$GATES"
  PATH="$KUBE/bin:$T/containerd-$CONTAINERD_SUITE/usr/bin:$T/etcd/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin")

say() { printf '[%5.1fs] %s\n' "$(awk "BEGIN{print $EPOCHREALTIME-$T0}")" "$*"; }
T0=$EPOCHREALTIME
await() { # await SECONDS WHAT CMD...
  local end=$((SECONDS + $1)) what=$2; shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "timed out waiting for: $what (see $LOG)" >&2; return 1; }
    sleep 0.2
  done
}

# Debian packages are unpacked under $T through a private apt state: the system's apt sources
# stay as they are and no service gets installed.
unpack_deb() { # unpack_deb SUITE PACKAGE DEST
  [ -d "$3" ] && return
  local a=$T/apt-$1
  local o=(-qq -o Dir::Etc::SourceList="$a/list" -o Dir::Etc::SourceParts="$a/none"
    -o Dir::State::Lists="$a/lists" -o Dir::Cache="$a/cache" -o APT::Sandbox::User=root)
  if [ ! -f "$a/ok" ]; then
    mkdir -p "$a"/{none,lists/partial,cache/archives/partial}
    local mirror; mirror=$(awk '/^URIs:/{print $2; exit}' /etc/apt/sources.list.d/debian.sources)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$a/list"
    apt-get "${o[@]}" update && touch "$a/ok"
  fi
  (cd "$a" && apt-get "${o[@]}" download "$2/$1" && dpkg -x "$2"_*.deb "$3.part" && rm "$2"_*.deb)
  mv "$3.part" "$3"
}

install_tools() {
  mkdir -p "$T"
  if ! { command -v ip && command -v openssl; } >/dev/null; then
    apt-get -qq -o DPkg::Lock::Timeout=300 update
    apt-get -qq -o DPkg::Lock::Timeout=300 install -y iproute2 openssl
  fi
  [ -x "$KUBE/bin/kubelet" ] || MAMBA_ROOT_PREFIX=$T/mamba micromamba create -q -y -p "$KUBE" \
    --override-channels -c conda-forge "kubernetes-server=$K8S_VERSION" \
    "kubernetes-client=$K8S_VERSION" kubernetes-helm runc >/dev/null
  unpack_deb "$CONTAINERD_SUITE" containerd "$T/containerd-$CONTAINERD_SUITE"
  unpack_deb trixie etcd-server "$T/etcd"
  unpack_deb bookworm busybox-static "$T/busybox"
  unpack_deb bookworm containernetworking-plugins "$T/cni"
}

make_image() { # make_image ROOTFS NAME:TAG CMD_JSON OUT.tar   (one layer, docker-archive format)
  local d; d=$(mktemp -d "$S/image.XXXX")
  tar -C "$1" --owner=0 --group=0 -cf "$d/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$3" "$(sha256sum <"$d/layer.tar" | cut -d' ' -f1)" >"$d/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$2" >"$d/manifest.json"
  tar -C "$d" -cf "$4" manifest.json config.json layer.tar
  rm -r "$d"
}

write_config() {
  mkdir -p "$S"/{run,var-lib,var-log,pki,cni,sysctl,rootfs/{bin,tmp}}; chmod 700 "$S"
  cp "$T/busybox/bin/busybox" "$S/rootfs/bin/"
  for a in $("$S/rootfs/bin/busybox" --list); do [ "$a" = busybox ] || ln -s busybox "$S/rootfs/bin/$a"; done
  make_image "$S/rootfs" localhost/pause:dev '["sleep","2147483647"]' "$S/pause.tar"
  make_image "$S/rootfs" localhost/busybox:dev '["sh"]' "$S/busybox.tar"

  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=test-cluster \
    -addext subjectAltName=IP:127.0.0.1,IP:::1,DNS:localhost -keyout "$S/pki/tls.key" -out "$S/pki/tls.crt" 2>/dev/null
  openssl ecparam -name prime256v1 -genkey -noout -out "$S/pki/sa.key"
  local admin node; admin=$(openssl rand -hex 16) node=$(openssl rand -hex 16)
  printf '%s,admin,1,system:masters\n%s,system:node:%s,2,system:nodes\n' "$admin" "$node" $NODE >"$S/pki/tokens.csv"
  for pair in "kubeconfig $admin" "kubelet.kubeconfig $node"; do
    cat >"$S/${pair% *}" <<E
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $S/pki/tls.crt}}]
users: [{name: u, user: {token: "${pair#* }"}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
E
  done

  # Pods get an address on a veth inside the cluster's namespace: no default route, no NAT.
  cat >"$S/cni/10-pods.conflist" <<E
{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"10.88.0.0/24"}}]}
E
  cat >"$S/containerd.toml" <<E
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]   # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:dev"
  restrict_oom_score_adj = true   # without CAP_SYS_RESOURCE a score cannot be lowered
  disable_apparmor = true
  enable_cdi = true
  cdi_spec_dirs = ["/var/run/cdi"]
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$T/cni/usr/lib/cni"
    conf_dir = "$S/cni"
E
  cat >"$S/kubelet.yaml" <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
readOnlyPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}  # loopback of a private netns
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true   # never write machine-wide sysctls
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100   # a collected image could not be pulled again
evictionHard: {memory.available: 100Mi, nodefs.available: "0%", imagefs.available: "0%"}
nodeStatusUpdateFrequency: 2s      # new device capacity shows sooner (default 10s)
E
  echo 'nameserver 127.0.0.1' >"$S/resolv.conf"
}

# One child cgroup below the caller's own in each hierarchy, so the caller's limits still apply.
make_cgroups() {
  local name=k8s-test-$$ ctl path mnt dir
  while IFS=: read -r _ ctl path; do
    mnt=/sys/fs/cgroup/${ctl#name=}; [ -n "$ctl" ] || mnt=/sys/fs/cgroup/unified
    dir=$mnt${path%/}/$name
    mkdir "$dir"; echo "$dir" >>"$S/cgroups"
    if [ "$ctl" = cpuset ]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"; cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
  done </proc/self/cgroup
}

start_kubelet() {
  kubelet --config "$S/kubelet.yaml" --kubeconfig "$S/kubelet.kubeconfig" --hostname-override $NODE \
    --feature-gates "$GATES" -v 2 </dev/null >>"$LOG/kubelet.log" 2>&1 &
  echo $! >"$S/kubelet.pid"
}

# PID 1 of the new namespaces. When it ends, the kernel ends every process of the cluster.
init() {
  [ $$ = 1 ] || { echo "internal step; run '$0 up'" >&2; exit 2; }
  mount --make-rshared /   # the copy was made private first, so nothing propagates to the host
  hostname localhost; ip link set lo up
  mount --bind "$S/run" /run; mount --bind "$S/var-lib" /var/lib; mount --bind "$S/var-log" /var/log
  mount --bind "$S/resolv.conf" /etc/resolv.conf
  mkdir -p /run/cdi

  # Mount the cgroup hierarchies afresh: in this cgroup namespace their root is our subtree.
  umount -R /sys/fs/cgroup; mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  local ctl d
  while IFS=: read -r _ ctl _; do
    d=/sys/fs/cgroup/${ctl#name=}
    case $ctl in
      "") mkdir "${d}unified"; mount -t cgroup2 cgroup2 "${d}unified" ;;
      name=*) mkdir "$d"; mount -t cgroup -o "none,$ctl" cgroup "$d" ;;
      *) mkdir "$d"; mount -t cgroup -o "$ctl" cgroup "$d" ;;
    esac
  done </proc/self/cgroup

  # The kubelet insists on these machine-wide values. Show it plain files; the real ones stay.
  local kv
  for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    d=${kv%=*}; echo "${kv#*=}" >"$S/sysctl/${d##*/}"; mount --bind "$S/sysctl/${d##*/}" "/proc/sys/$d"
  done

  containerd -c "$S/containerd.toml" >"$LOG/containerd.log" 2>&1 &
  etcd --data-dir /var/lib/etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 \
    --initial-advertise-peer-urls http://127.0.0.1:2380 --initial-cluster default=http://127.0.0.1:2380 \
    >"$LOG/etcd.log" 2>&1 &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address :: --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 --allow-privileged \
    --tls-cert-file "$S/pki/tls.crt" --tls-private-key-file "$S/pki/tls.key" \
    --token-auth-file "$S/pki/tokens.csv" --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-account-issuer https://127.0.0.1:6443 --service-account-key-file "$S/pki/sa.key" \
    --service-account-signing-key-file "$S/pki/sa.key" --kubelet-preferred-address-types InternalIP \
    --feature-gates "$GATES" >"$LOG/apiserver.log" 2>&1 &
  await 30 containerd ctr version
  ctr images import "$S/pause.tar"; ctr images import "$S/busybox.tar"
  await 60 apiserver kubectl get --raw /readyz; touch "$S/api-ready"
  local common=(--kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0 --feature-gates "$GATES")
  kube-controller-manager "${common[@]}" --root-ca-file "$S/pki/tls.crt" \
    --service-account-private-key-file "$S/pki/sa.key" --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins \
    >"$LOG/controller-manager.log" 2>&1 &
  kube-scheduler "${common[@]}" >"$LOG/scheduler.log" 2>&1 &
  start_kubelet
  while :; do sleep 3600 & wait $! || :; done   # stay, and reap orphans
}

# The PID of the cluster's init, only if the recorded process is still ours.
init_pid() {
  local p; p=$(cat "$S/unshare.pid" 2>/dev/null) || return 1
  grep -qaF "$SELF" "/proc/$p/cmdline" 2>/dev/null || return 1
  p=$(ps -o pid= --ppid "$p") && echo $((p))
}
join_cgroups() { local d; while read -r d; do echo $BASHPID >"$d/cgroup.procs"; done <"$S/cgroups"; }
inside() {
  local p; p=$(init_pid) || { echo "the cluster is not running" >&2; return 1; }
  (join_cgroups; exec nsenter -t "$p" -m -n -p -i -u -C --wdns="$PWD" "${INNER_ENV[@]}" "$@")
}
usable() {
  [ "$(inside kubectl get node $NODE -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}')" = True ] &&
    inside kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

down() {
  local p d
  if p=$(init_pid); then kill -KILL "$p"; await 30 "init to end" test ! -e "/proc/$p"; fi
  if [ -f "$S/cgroups" ]; then
    while read -r d; do
      [ ! -d "$d" ] || await 15 "removal of $d" find "$d" -depth -type d -delete
    done <"$S/cgroups"
  fi
  rm -rf --one-file-system "$S"
}

up() {
  [ -d /sys/fs/cgroup/memory ] || { echo "this script handles cgroup v1 (hybrid) hosts only" >&2; exit 1; }
  install_tools; say "tools installed"
  down; rm -rf "$LOG"; mkdir -p "$LOG"
  trap 'echo "start-up failed; logs are in $LOG" >&2; down' EXIT
  write_config; make_cgroups
  (join_cgroups; echo $BASHPID >"$S/unshare.pid"
   exec setsid unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child --mount-proc \
     --propagation private "${INNER_ENV[@]}" bash "$SELF" _init) </dev/null >"$LOG/init.log" 2>&1 &
  await 60 apiserver test -e "$S/api-ready"; say "apiserver ready"
  await 60 "a ready node" usable; say "node ready; try: $0 exec kubectl get nodes"
  trap - EXIT
}

case ${1:-up} in
  up) up ;;
  down) down ;;
  exec) shift; inside "$@" ;;
  image) make_image "$2" "$3" '["sh"]' "$S/image.tar"; inside ctr images import "$S/image.tar" ;;
  restart-kubelet) inside bash "$SELF" _restart-kubelet ;;
  _restart-kubelet) [ "$(hostname)" = localhost ] && grep -qaF "$SELF" /proc/1/cmdline
    p=$(cat "$S/kubelet.pid"); kill -KILL "$p"; await 20 "kubelet to end" test ! -e "/proc/$p"; start_kubelet ;;
  _init) init ;;
  *) sed -n '2,9p' "$SELF" >&2; exit 2 ;;
esac
