#include <unistd.h>

#include <algorithm>

#include "client/cli/admin/commands.h"
#include "client/doctor/findings.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

std::string FindingText(const pb::Symptom& finding) {
  const std::vector<std::string> nodes(finding.nodes().begin(), finding.nodes().end());
  const bool is_problem = finding.severity() == pb::Symptom::PROBLEM;
  return Format(
      "{}  {}: {}\n         fix: {}\n",
      Styled(STDOUT_FILENO, is_problem ? Style::kBad : Style::kBusy, is_problem ? "PROBLEM" : "warning"),
      Styled(STDOUT_FILENO, Style::kBold, nodes.empty() ? "scheduler" : Printable(CompressHostList(nodes))),
      finding.message(), finding.fix());
}

Result<int> Doctor(const ParsedFlags& given) {
  MUSTER_ASSIGN(const auto nodes,
                given.words.empty() ? std::vector<std::string>() : ExpandHostList(Join(given.words, ",")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const doctor::Evidence evidence, doctor::Gather(client, nodes, given.List("user")));
  const pb::Diagnosis diagnosis = doctor::Diagnose(evidence);
  std::string text;
  for (const pb::Symptom& finding : diagnosis.findings()) text += FindingText(finding);
  given.Has("json") ? PrintJson(diagnosis, "findings") : Print(text);
  const auto problems =
      std::ranges::count(diagnosis.findings(), pb::Symptom::PROBLEM, &pb::Symptom::severity);
  Note(Format("checked {}: {}, {}", Count(evidence.nodes.size(), "node"), Count(problems, "problem"),
              Count(diagnosis.findings_size() - problems, "warning")));
  if (!evidence.cluster.admin())
    Note("clocks, disks, accounts, Podman and the network are checked only for an administrator");
  return problems == 0 ? 0 : 1;
}

}  // namespace

std::vector<Command> DoctorCommands() {
  return {{.name = "doctor",
           .summary = "Find what is wrong with the nodes, and say how to fix it",
           .usage = {"[OPTIONS] [NODE...]"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "user",
                      .letter = 'u',
                      .value = "NAME,...",
                      .help = "Check these accounts (default: yours, and those of users with recent jobs)"}};
               },
           .run = Doctor,
           .details = "It checks clocks, disks, versions, drivers, cgroups, Podman, locked memory, accounts, "
                      "shared paths,\n"
                      "host names, and whether nodes reach each other. It changes nothing, and exits with 1 "
                      "on a problem."}};
}

}  // namespace muster::cli
