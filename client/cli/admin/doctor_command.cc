#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "client/cli/admin/commands.h"
#include "client/doctor/findings.h"
#include "client/qualify/test_jobs.h"
#include "client/requests/members.h"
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
      Printable(finding.message()), Printable(finding.fix()));
}

Result<int> Doctor(const ParsedFlags& given) {
  MUSTER_ASSIGN(const auto nodes,
                given.words.empty() ? std::vector<std::string>() : ExpandHostList(Join(given.words, ",")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_TRY(client::AskLeader(client));
  MUSTER_ASSIGN(const doctor::Evidence evidence, doctor::Gather(client, nodes, given.List("user")));
  const pb::Diagnosis diagnosis = doctor::Diagnose(evidence);
  std::string text = evidence.cluster.members().empty() ? "" : MembersTable(evidence.cluster);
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

// The lowest and the highest speed of each test, for each node.
std::string SpeedTable(const qualify::NodesByName& nodes, const pb::NodeTest& test) {
  using Measurement = pb::NodeTest::Measurement;
  std::map<std::pair<std::string, std::string>, std::vector<const Measurement*>> cells;
  for (const Measurement& each : test.measurements()) {
    if (each.has_speed()) cells[{each.node(), each.test()}].push_back(&each);
  }
  Table table({"NODE", "GPU SPEED", "BETWEEN ITS GPUS", "FROM OTHER NODES"});
  for (const auto& [name, node] : nodes) {
    std::vector<Table::Cell> row = {name};
    for (const char* kind : {"gpu", "copy", "link"}) {
      const auto& measured = cells[{name, kind}];
      if (measured.empty()) {
        row.emplace_back("-");
        continue;
      }
      const auto [slowest, fastest] = std::ranges::minmax(measured, {}, &Measurement::speed);
      const std::string low = qualify::SpeedText(*slowest, slowest->speed());
      const std::string high = qualify::SpeedText(*fastest, fastest->speed());
      row.emplace_back(low == high ? low : Format("{} to {}", Split(low, ' ')[0], high),
                       std::ranges::all_of(measured, &Measurement::ok) ? Style::kPlain : Style::kBad);
    }
    table.Add(row);
  }
  return table.Text();
}

Result<qualify::NodesByName> NodesToTest(client::Client& client, const ParsedFlags& given) {
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
  qualify::NodesByName all;
  for (const pb::Node& node : listing.nodes()) {
    if (node.cpus() > 0) all[node.name()] = node;
  }
  if (given.words.empty()) return all;
  MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(Join(given.words, ",")));
  qualify::NodesByName named;
  for (const std::string& name : names) {
    if (!all.contains(name))
      return Error{ErrorCode::kNotFound, Format("there is no node {} that runs jobs", Quoted(name)),
                   "`muster nodes` lists them"};
    named[name] = all[name];
  }
  return named;
}

Result<int> TestNodes(const ParsedFlags& given) {
  qualify::TestOptions options{given.Has("python") ? given.Value("python") : "python3"};
  for (const char* key : {"image", "queue", "project", "reservation", "time"}) {
    if (given.Has(key)) options.keys[key] = given.Value(key);
  }
  if (options.python.empty() || options.python.find_first_of(" \t\n=") != std::string::npos ||
      options.python[0] == '-')
    return Invalid("--python takes one program's name or path, without spaces",
                   "write, for example: --python /opt/venv/bin/python");
  // The jobs run in another directory.
  if (options.python.find('/') != std::string::npos)
    options.python = std::filesystem::absolute(options.python);
  MUSTER_ASSIGN(options.deadline, ReadDeadline(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const qualify::NodesByName nodes, NodesToTest(client, given));
  if (nodes.empty()) return Error{ErrorCode::kNotFound, "no node runs jobs", "`muster node add` adds one"};
  MUSTER_ASSIGN(pb::NodeTest test, qualify::RunTestJobs(client, nodes, options));
  qualify::FindOutliers(nodes, test);
  std::string text = SpeedTable(nodes, test);
  for (const pb::Symptom& finding : test.findings()) text += FindingText(finding);
  given.Has("json") ? PrintJson(test) : Print(text);
  const auto problems = std::ranges::count(test.findings(), pb::Symptom::PROBLEM, &pb::Symptom::severity);
  Note(Format("made {} on {}: {}", Count(test.measurements_size(), "measurement"),
              Count(nodes.size(), "node"), Count(problems, "problem")));
  return problems == 0 ? 0 : 1;
}

std::vector<Flag> TestNodesFlags() {
  return {{.name = "python",
           .value = "PROGRAM",
           .help = "A Python with PyTorch, on the nodes or in the image (default: python3)"},
          {.name = "image", .value = "IMAGE", .help = "Run in this image"},
          {.name = "queue", .letter = 'p', .value = "NAME", .help = "Run in this queue"},
          {.name = "project", .value = "NAME", .help = "Run in this project"},
          {.name = "time",
           .letter = 't',
           .value = "DURATION",
           .help = "Each job's time limit (default: by the number of GPUs and nodes)"},
          {.name = "reservation", .value = "NAME", .help = "Run in this reservation"},
          {.name = "timeout", .value = "DURATION", .help = "Cancel the test after this long"}};
}

}  // namespace

std::vector<Command> DoctorCommands() {
  return {
      {.name = "doctor",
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
                  "on a problem."},
      {.name = "node test",
       .summary = "Test each GPU and each link with real jobs, and name the outliers",
       .usage = {"[OPTIONS] [NODE...]"},
       .flags = TestNodesFlags,
       .run = TestNodes,
       .details =
           "It checks each GPU's memory, arithmetic and speed, copies between a node's GPUs, and sends data\n"
           "between every two nodes. Its jobs wait in the queue for whole nodes. It exits with 1 on a "
           "problem."}};
}

}  // namespace muster::cli
