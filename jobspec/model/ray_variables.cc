#include "common/base/format.h"
#include "filetree/saves/job_dirs.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// Each replica runs this, with the job's command as its arguments. The first starts Ray's head, waits for the
// others, and runs the command.
constexpr const char* kRayLauncher = R"sh(set -e
fail() { echo "muster: $1" >&2; exit 127; }
beside=$(dirname "$(command -v "$1" || true)")
case $beside in /*) ray=$beside/ray ;; *) ray= ;; esac
[ -x "$ray" ] || ray=$(command -v ray) || fail "there is no program 'ray'; add ray to the job's packages or image"
python=$(dirname "$ray")/python3
[ -x "$python" ] || python=python3
# Without a token, anybody who reaches the ports could run code as the job's user.
[ "$RAY_AUTH_MODE" != token ] || "$python" -c '
import sys, importlib.metadata as packages
sys.exit([int(part) for part in packages.version("ray").split(".")[:2]] < [2, 52])
' || fail "$python has no Ray 2.52 or newer, and an older one would let anybody run code as you; upgrade it, or pass -e RAY_AUTH_MODE=disabled"
(umask 077; printf 'ray %s' "$MUSTER_JOB_TOKEN" | sha256sum | cut -c-64 >"$RAY_AUTH_TOKEN_PATH")
# Ray refuses AMD's GPUs without this name.
[ -z "${ROCR_VISIBLE_DEVICES+set}" ] || export HIP_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
start() {
  "$ray" start --node-ip-address="$MUSTER_RAY_OWN" --num-cpus="$MUSTER_CPUS" --num-gpus="$MUSTER_GPUS" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@"
}
if [ -z "$MUSTER_RAY_HEAD" ]; then
  start --address="$RAY_ADDRESS" --block --log-color=false
  fail "Ray has stopped on this node"
fi
said=$(start $MUSTER_RAY_HEAD 2>&1) || { echo "$said" >&2; fail "Ray's head did not start"; }
"$python" -c '
import sys, time, ray
ray.init(logging_level="ERROR", log_to_driver=False)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(0.2)
' "$MUSTER_RAY_NODES"
exec "$@"
)sh";

int FirstRayPosition(const pb::JobSpec& spec) {
  int role = 0;
  while (spec.roles(role).runtime() != kRayRuntime) ++role;
  return FirstPositionOf(spec, role);
}

}  // namespace

// The head's: for the cluster's store, and its dashboard.
uint32_t RayPorts(const Member& member) { return member.position == FirstRayPosition(member.spec) ? 2 : 0; }

void AddRayVariables(const Member& member, RuntimeVariables& out) {
  const pb::Replica& own = member.attempt.replicas(member.position);
  const pb::Replica& head = member.attempt.replicas(FirstRayPosition(member.spec));
  uint32_t nodes = 0;
  for (const pb::RoleSpec& role : member.spec.roles())
    nodes += role.runtime() == kRayRuntime ? role.replicas() : 0;
  out.shared.insert(
      {{"RAY_ADDRESS", HostAndPort(head.address(), std::to_string(head.ports(0)))},
       {"RAY_AUTH_TOKEN_PATH", UserDirOf(own.dir()) + "/ray-token"},
       {"MUSTER_RAY_OWN", own.address()},
       {"MUSTER_RAY_NODES", std::to_string(nodes)},
       {"MUSTER_RAY_HEAD",
        &own != &head ? "" : Format("--head --port={} --dashboard-port={}", head.ports(0), head.ports(1))}});
  // Ray's sockets would be in TMPDIR, with paths that may be too long.
  out.defaults.insert({{"RAY_AUTH_MODE", "token"}, {"RAY_USAGE_STATS_ENABLED", "0"}, {"RAY_TMPDIR", "/tmp"}});
  out.files["ray-launcher"] = kRayLauncher;
  out.launcher = {"/bin/sh", own.dir() + "/ray-launcher"};
}

}  // namespace muster::jobspec
