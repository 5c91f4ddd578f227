#include "client/doctor/findings.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "jobspec/model/hostlist.h"

namespace muster::doctor {
namespace {

constexpr auto kProblem = pb::Symptom::PROBLEM;
constexpr auto kWarning = pb::Symptom::WARNING;
constexpr int64_t kMaxClockOffsetMs = 1000;
constexpr uint64_t kLittleDiskMib = 5 << 10;
constexpr uint64_t kNoDiskMib = 512;

class Findings {
 public:
  // "" is the scheduler.
  void About(std::string node) { node_ = std::move(node); }

  void Add(const char* check, pb::Symptom::Severity severity, const std::string& message,
           const std::string& fix) {
    const auto [entry, is_new] =
        positions_.try_emplace(message + fix + (node_.empty() ? "" : "\n"), all_.findings_size());
    pb::Symptom& finding = is_new ? *all_.add_findings() : *all_.mutable_findings(entry->second);
    finding.set_check(check);
    finding.set_severity(severity);
    finding.set_message(Printable(message));
    finding.set_fix(Printable(fix));
    if (!node_.empty() && (finding.nodes().empty() || *finding.nodes().rbegin() != node_))
      finding.add_nodes(node_);
  }

  pb::Diagnosis Take() {
    std::stable_partition(all_.mutable_findings()->begin(), all_.mutable_findings()->end(),
                          [](const pb::Symptom& finding) { return finding.severity() == kProblem; });
    return std::move(all_);
  }

 private:
  std::string node_;
  pb::Diagnosis all_;
  std::map<std::string, int> positions_;
};

// What most nodes have, which the others are then held to.
struct Usual {
  // By IsAmdDriver.
  std::map<bool, std::string> drivers = {};
  bool has_data_interface = false;
  std::map<std::string, uint32_t> uids;
  bool one_machine = true;
};

template <typename T>
T Commonest(const std::map<T, int>& counts) {
  return counts.empty() ? T() : std::ranges::max_element(counts, {}, &std::pair<const T, int>::second)->first;
}

bool IsAmdDriver(const std::string& driver) { return driver.starts_with("amdgpu"); }

Usual FindUsual(const Evidence& evidence) {
  Usual usual;
  std::map<bool, std::map<std::string, int>> drivers;
  std::map<std::string, std::map<uint32_t, int>> uids;
  for (const auto& [node, probe] : evidence.exams) {
    if (!probe.driver().empty()) ++drivers[IsAmdDriver(probe.driver())][probe.driver()];
    usual.has_data_interface |= !probe.data_interface().empty();
    for (const pb::ProbeResult::Account& account : probe.accounts()) {
      if (account.has_uid()) ++uids[account.name()][account.uid()];
    }
  }
  for (const auto& [is_amd, counts] : drivers) usual.drivers[is_amd] = Commonest(counts);
  for (const auto& [user, counts] : uids) usual.uids[user] = Commonest(counts);
  for (const pb::Node& node : evidence.nodes) usual.one_machine &= net::IsLoopback(node.address());
  return usual;
}

bool HasRealGpus(const pb::Node& node) {
  return !std::ranges::all_of(node.gpus(), &pb::Node::Device::simulated);
}

void CheckDisk(const pb::ProbeResult::Disk& disk, const char* fix, Findings& findings) {
  if (disk.free_mib() >= kLittleDiskMib) return;
  findings.Add("disk", disk.free_mib() < kNoDiskMib ? kProblem : kWarning,
               Format("{} has only {} free", disk.path(), FormatBytes(disk.free_mib() << 20)), fix);
}

void CheckScheduler(const Evidence& evidence, Findings& findings) {
  const pb::Cluster& cluster = evidence.cluster;
  const char* make_room = "free space there, or lower `keep_logs` and `keep_jobs_for`";
  if (!cluster.trouble().empty()) findings.Add("disk", kProblem, cluster.trouble(), make_room);
  if (!evidence.file_store_trouble.empty())
    findings.Add("disk", kProblem, "the file store: " + evidence.file_store_trouble,
                 "new files stay on nodes and on the scheduler's disk until it works");
  if (evidence.scheduler_disk && cluster.trouble().empty())
    CheckDisk(*evidence.scheduler_disk, make_room, findings);
  if (CompareVersions(kVersion, cluster.version()) > 0) {
    findings.Add(
        "versions", kWarning, Format("it is {}, and this command is {}", cluster.version(), kVersion),
        "upgrade the scheduler, or restart it if that has been done: `systemctl restart muster-scheduler`");
  }
  for (const pb::MemberStatus& member : cluster.members()) {
    const std::string lag = member.lag() == 0 ? "" : Format(", {} behind", Count(member.lag(), "commit"));
    for (const std::string& trouble : member.troubles()) {
      const size_t fix = trouble.rfind("; ");
      findings.Add(
          "standbys", kWarning,
          Format("{} {}{}: {}", Lower(pb::MemberStatus::Role_Name(member.role())), member.name(), lag,
                 trouble.substr(0, fix)),
          fix == std::string::npos ? "`muster admin standby list` follows it" : trouble.substr(fix + 2));
    }
  }
  if (std::ranges::none_of(evidence.nodes, &pb::Node::cpus)) {
    findings.Add("nodes", kProblem, "it has no node that runs jobs", "run `muster node add HOST...`");
  }
}

// What everybody can see in `muster nodes`.
void CheckListing(const pb::Node& node, const Evidence& evidence, const Usual& usual, Findings& findings) {
  const auto probe = evidence.exams.find(node.name());
  const std::string error = probe == evidence.exams.end() ? "" : probe->second.error();
  if (!error.empty() || node.state() == pb::NodeState::DOWN || node.state() == pb::NodeState::UNREACHABLE) {
    findings.Add("nodes", kProblem, error.empty() ? "its agent is not connected" : error,
                 "see `systemctl status muster-agent` there, and that it reaches the scheduler's port");
  } else if (node.state() != pb::NodeState::READY) {
    findings.Add("nodes", kWarning,
                 "it takes no jobs: " + (node.reason().empty() ? "it was drained" : node.reason()),
                 "once that is dealt with, run `muster node resume` for it");
  }
  if (const auto order = CompareVersions(node.version(), evidence.cluster.version()); order != 0) {
    findings.Add(
        "versions", kWarning,
        Format("its agent is {}, and the scheduler is {}", node.version(), evidence.cluster.version()),
        order < 0 ? "run `muster node upgrade --all`, or the playbook" : "upgrade the scheduler");
  }
  if (node.cpus() == 0) return;
  if (!usual.one_machine && net::IsLoopback(node.address())) {
    findings.Add("network", kProblem,
                 Format("its address is {}, which its peers cannot reach", node.address()),
                 "run `muster node join --address IP` on it");
  }
  if (!node.confined()) {
    findings.Add("cgroups", kWarning, "it cannot hold jobs to their memory",
                 "run its agent as root from its systemd unit, with `cgroups: auto` and the kernel's memory "
                 "controller");
  }
  for (const pb::Node::Device& gpu : node.gpus()) {
    if (gpu.state() == pb::Node::Device::NOT_READY && node.state() == pb::NodeState::READY) {
      findings.Add("driver", kProblem, "it has GPUs that are not ready: " + gpu.reason(),
                   "see `nvidia-smi -q` and, with NVSwitch, `systemctl status nvidia-fabricmanager`; the "
                   "agent tries again by itself");
    }
    if (gpu.state() != pb::Node::Device::FAULTY) continue;
    findings.Add("driver", kProblem, Format("GPU {} is faulty: {}", gpu.index(), gpu.reason()),
                 "reset or replace it, then run `muster node resume` for the node");
  }
  for (const std::string& warning : node.warnings()) {
    if (warning.starts_with("memlock")) continue;
    findings.Add("driver", kProblem, warning,
                 "get `nvidia-smi` or `amd-smi` to list all GPUs, which may take a reboot");
  }
}

void CheckClock(const pb::ProbeResult& probe, Findings& findings) {
  const int64_t offset = probe.clock_offset_ms();
  if (std::abs(offset) - probe.clock_error_ms() <= kMaxClockOffsetMs) return;
  findings.Add(
      "clock", kWarning,
      Format("its clock is {} {} the scheduler's, so logs and failures may be put in the wrong order",
             FormatDuration(std::chrono::round<std::chrono::seconds>(Millis(std::abs(offset)))),
             offset > 0 ? "ahead of" : "behind"),
      "run `timedatectl set-ntp true` on both, or install chrony");
}

void CheckGpusAndContainers(const pb::Node& node, const pb::ProbeResult& probe, const Usual& usual,
                            Findings& findings) {
  if (probe.nvidia_cards() > 0 && probe.driver().empty() && node.warnings().empty()) {
    findings.Add("driver", kProblem,
                 Format("it has {}, and no driver", Count(probe.nvidia_cards(), "NVIDIA card")),
                 "install NVIDIA's driver");
  }
  if (!probe.driver().empty() && probe.driver() != usual.drivers.at(IsAmdDriver(probe.driver()))) {
    findings.Add("driver", kWarning,
                 Format("its driver is {}, and that of others is {}", probe.driver(),
                        usual.drivers.at(IsAmdDriver(probe.driver()))),
                 "install the same one on all nodes, so that the same CUDA programs run on all");
  }
  if (probe.has_low_memlock_bytes()) {
    findings.Add("memlock", kWarning,
                 Format("jobs can lock only {} of memory, too little for RDMA",
                        FormatBytes(probe.low_memlock_bytes())),
                 "run its agent from its systemd unit, or with LimitMEMLOCK=infinity");
  }
  if (probe.podman().empty())
    return findings.Add("podman", kWarning, "it has no Podman, so jobs with --image fail there",
                        "apt install podman uidmap");
  if (probe.podman() == "unknown" || CompareVersions(probe.podman(), "4.3") < 0) {
    findings.Add("podman", kWarning,
                 Format("its Podman's version is {}, and jobs with --image need 4.3", probe.podman()),
                 "install a newer Podman");
  }
  if (!probe.has_user_namespaces()) {
    findings.Add("podman", kWarning, "users cannot make user namespaces, which containers need",
                 "raise the sysctl user.max_user_namespaces, and set kernel.unprivileged_userns_clone=1 "
                 "where it exists");
  }
  if (HasRealGpus(node) && !probe.has_cdi_spec()) {
    findings.Add("podman", kWarning,
                 "containers get no GPUs, as " +
                     (probe.cdi_trouble().empty() ? "it has no CDI spec" : probe.cdi_trouble()),
                 "install NVIDIA's container toolkit, and run `nvidia-ctk cdi generate "
                 "--output=/etc/cdi/nvidia.yaml`");
  }
}

void CheckAccounts(const pb::ProbeResult& probe, const pb::Cluster& cluster, const Usual& usual,
                   Findings& findings) {
  for (const pb::ProbeResult::Account& account : probe.accounts()) {
    const std::string& user = account.name();
    const std::string same_uid = usual.uids.contains(user) ? Format("--uid {} ", usual.uids.at(user)) : "";
    if (probe.agent().uid() != 0 && user != probe.agent().name() && user != "root") {
      findings.Add("accounts", kProblem,
                   Format("its agent runs as {}, and cannot run others' jobs", probe.agent().name()),
                   "run it as root");
      return;
    }
    if (!account.has_uid()) {
      findings.Add("accounts", kProblem, Format("it has no account {}, whose jobs fail there", user),
                   Format("useradd --create-home {}{}, or connect it to your directory service", same_uid,
                          ShellQuote(user)));
    } else if (!cluster.shared_paths().empty() && account.uid() != usual.uids.at(user)) {
      findings.Add("accounts", kWarning,
                   Format("{} has uid {} there and {} elsewhere, which matters on shared paths", user,
                          account.uid(), usual.uids.at(user)),
                   Format("usermod {}{}", same_uid, ShellQuote(user)));
    }
  }
}

void CheckDataInterface(const pb::ProbeResult& probe, const Usual& usual, Findings& findings) {
  if (!probe.faster_interface().empty()) {
    findings.Add("network", kWarning,
                 Format("NCCL's and Gloo's sockets use an interface of {} Mbit/s, and {} has {}",
                        probe.used_mbit(), probe.faster_interface(), probe.faster_mbit()),
                 Format("if all nodes are on that network, set `data_interface: {}` in agent.yaml",
                        probe.faster_interface()));
  } else if (usual.has_data_interface && probe.data_interface().empty()) {
    findings.Add("network", kWarning, "it has no `data_interface`, and other nodes have one",
                 "set it in agent.yaml, unless its address is on their data network");
  }
}

void CheckNetwork(const pb::Node& node, const pb::ProbeResult& probe, const Evidence& evidence,
                  Findings& findings) {
  if (!net::IsLoopback(node.address()) &&
      (probe.host_addresses().empty() || probe.host_addresses(0) != node.address())) {
    findings.Add(
        "host_name", kWarning,
        Format("its host name {} resolves to {}, so JAX cannot span nodes", probe.host_name(),
               probe.host_addresses().empty() ? "nothing" : probe.host_addresses(0)),
        Format("put '{} {}' in its /etc/hosts, in place of other lines with that name, and restart the agent",
               node.address(), probe.host_name()));
  }
  const auto& jobs = probe.job_ports();
  const auto& ephemeral = probe.ephemeral_ports();
  if (jobs.first() <= ephemeral.last() && ephemeral.first() <= jobs.last()) {
    findings.Add("network", kWarning,
                 Format("its `ports`, {}-{}, overlap the kernel's ephemeral ones, {}-{}, so a rendezvous may "
                        "find its port taken",
                        jobs.first(), jobs.last(), ephemeral.first(), ephemeral.last()),
                 "change `ports` in agent.yaml, or the sysctl net.ipv4.ip_local_port_range");
  }
  // By what was tried, and what came of it.
  std::map<std::string, std::vector<std::string>> blocked;
  for (const pb::Node& peer : evidence.nodes) {
    std::set<std::string> ways;
    for (const pb::ProbeOrder::Target& target : evidence.exams.at(peer.name()).unreachable()) {
      if (target.node() != node.name() || probe.open_ports().empty()) continue;
      ways.insert(target.port() == probe.open_ports(0)
                      ? Format("its job ports {}-{} ({})", jobs.first(), jobs.last(), target.error())
                      : Format("the ports that Gloo and NCCL choose ({})", target.error()));
    }
    if (!ways.empty()) blocked[Join(ways, " or ")].push_back(peer.name());
  }
  for (const auto& [what, peers] : blocked) {
    findings.Add("network", kProblem, Format("{} cannot reach {}", CompressHostList(peers), what),
                 Format("let all TCP pass between the nodes, and check that {} is its right `address`",
                        node.address()));
  }
}

}  // namespace

pb::Diagnosis Diagnose(const Evidence& evidence) {
  const Usual usual = FindUsual(evidence);
  Findings findings;
  CheckScheduler(evidence, findings);
  for (const pb::Node& node : evidence.nodes) {
    findings.About(node.name());
    CheckListing(node, evidence, usual, findings);
    const auto found = evidence.exams.find(node.name());
    if (found == evidence.exams.end() || !found->second.error().empty()) continue;
    const pb::ProbeResult& probe = found->second;
    CheckClock(probe, findings);
    for (const std::string& path : probe.missing_paths()) {
      findings.Add("shared_paths", kProblem, "it lacks the shared path " + path,
                   "mount it there, or take it out of `shared_paths`");
    }
    if (node.cpus() == 0) continue;
    for (const auto& disk : probe.disks())
      CheckDisk(disk, "free space there, or lower `cache_limit` in agent.yaml", findings);
    CheckGpusAndContainers(node, probe, usual, findings);
    CheckAccounts(probe, evidence.cluster, usual, findings);
    CheckNetwork(node, probe, evidence, findings);
    CheckDataInterface(probe, usual, findings);
  }
  return findings.Take();
}

}  // namespace muster::doctor
