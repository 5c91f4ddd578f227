#include <arpa/inet.h>
#include <algorithm>
#include <bit>
#include <set>

#include "common/base/format.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// Left alone, Open MPI tries every interface, and hangs on a bridge that has one address on all nodes. All
// nodes get this one value, so where their interfaces differ in name it is the smallest subnet that has them.
std::string MpiNetwork(const pb::Attempt& attempt) {
  constexpr int kFewestBits = 8;
  const pb::Replica& first = attempt.replicas(0);
  const auto number = [](const pb::Replica& replica) { return ntohl(inet_addr(replica.address().c_str())); };
  bool is_uniform = true;
  int bits = 32;
  for (const pb::Replica& replica : attempt.replicas()) {
    is_uniform &= replica.interface() == first.interface();
    bits = std::min(bits, std::countl_zero(number(replica) ^ number(first)));
  }
  if (is_uniform) return first.interface();
  return bits < kFewestBits || number(first) == INADDR_NONE ? "" : Format("{}/{}", first.address(), bits);
}

// Open MPI refuses to be told both which interfaces to use and which not to.
bool ExcludesInterfaces(const pb::RoleSpec& role) {
  const auto does = [](const std::string& text) { return text.find("_if_exclude") != std::string::npos; };
  return std::ranges::any_of(role.command(), does) ||
         std::ranges::any_of(role.env(), [&](const auto& entry) { return does(entry.first); });
}

}  // namespace

bool AnyShareAHost(const pb::Attempt& attempt) {
  std::set<std::string_view> hosts;
  return !std::ranges::all_of(attempt.replicas(), [&](const pb::Replica& replica) {
    return hosts.insert(replica.address().starts_with("127.") ? std::string_view("::1") : replica.address())
        .second;
  });
}

Variables OpenMpiDefaults(const Member& member) {
  const pb::Replica& own = member.attempt.replicas(member.position);
  Variables defaults;
  if (const std::string network = MpiNetwork(member.attempt);
      !network.empty() && !ExcludesInterfaces(RoleOf(member.spec, own))) {
    defaults["OMPI_MCA_oob_tcp_if_include"] = defaults["OMPI_MCA_btl_tcp_if_include"] = network;
    // Open MPI 5's daemons never use loopback on a host that has another interface.
    if (!own.address().starts_with("127.")) defaults["PRTE_MCA_prte_if_include"] = network;
  }
  // Open MPI 5's hierarchical collectives sum wrongly if two of its nodes have one host name.
  if (AnyShareAHost(member.attempt)) defaults["OMPI_MCA_coll"] = "^han";
  return defaults;
}

// Made-up names, or replicas that share a host would be one node to mpirun.
void AddMpiVariables(const Member& member, RuntimeVariables& out) {
  const pb::Replica& own = member.attempt.replicas(member.position);

  int position = 0;
  for (const pb::Replica& replica : member.attempt.replicas()) {
    const pb::RoleSpec& role = RoleOf(member.spec, replica);
    const std::string host = &replica == &own ? "localhost" : Format("{}{}", kMpiHostPrefix, position);
    ++position;
    if (role.runtime() != "mpi" || role.only_launches()) continue;

    out.files["mpi-hosts"] += Format("{} slots={}\n", host, role.tasks());
    out.files["mpich-hosts"] += Format("{}:{}\n", host, role.tasks());
  }
  // Open MPI 4's names, then 5's.
  for (const char* name : {"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"})
    out.shared[name] = own.dir() + "/mpi-hosts";
  for (const char* name : {"OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"})
    out.shared[name] = kRemoteShell;
  for (const char* name : {"OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn",
                           "OMPI_MCA_orte_leave_session_attached", "PRTE_MCA_prte_leave_session_attached",
                           "OMPI_MCA_if_base_do_not_resolve", "PRTE_MCA_prte_do_not_resolve"}) {
    out.shared[name] = "1";
  }
  out.defaults.merge(OpenMpiDefaults(member));
  // MPICH's mpiexec. It would give every rank this replica's variables, such as its GPUs, so the remote shell
  // passes on the others in its place.
  out.shared.insert({{"HYDRA_ENV", "none"},
                     {"HYDRA_HOST_FILE", own.dir() + "/mpich-hosts"},
                     {"HYDRA_LAUNCHER", "rsh"},
                     {"HYDRA_LAUNCHER_EXEC", std::string(kRemoteShell)}});
  // Or it would tell the other replicas its host's name, which they may not know.
  out.defaults["HYDRA_IFACE"] = own.interface();
  // Two jobs on an unconfined node would both take its first cores.
  out.defaults["OMPI_MCA_hwloc_base_binding_policy"] = out.defaults["PRTE_MCA_hwloc_default_binding_policy"] =
      "none";
  // In a container everybody shows as root.
  if (RoleOf(member.spec, own).image().empty()) return;
  out.defaults["OMPI_ALLOW_RUN_AS_ROOT"] = out.defaults["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1";
}

}  // namespace muster::jobspec
