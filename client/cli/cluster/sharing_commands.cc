// Why a job waits, and the rules that make it.
#include "client/cli/cluster/commands.h"
#include "client/render/health_text.h"
#include "client/render/job_text.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

std::string BlockersText(const pb::Explanation& explanation) {
  if (explanation.blockers().empty()) return "";
  Table table({"JOB", "USER", "GPUS", "LATEST END", "WHY"});
  for (const pb::Explanation::Blocker& blocker : explanation.blockers()) {
    const std::string no_end = blocker.stopping() ? "soon" : blocker.running() ? "no limit" : "waiting";
    table.Add({blocker.job(), blocker.user(), jobspec::FormatGpus(blocker.gpus()),
               blocker.has_ends_by() ? FromNowText(blocker.ends_by()) : no_end, blocker.why()});
  }
  return "\nIn its way:\n" + table.Text("  ") +
         (explanation.more_blockers() > 0 ? Format("  and {} more\n", explanation.more_blockers()) : "");
}

std::string CensusText(const pb::Explanation& explanation) {
  constexpr size_t kNamesWidth = 50;
  if (explanation.nodes().empty()) return "";
  const bool has_roles = explanation.nodes().begin()->role() != explanation.nodes().rbegin()->role();
  Table table;
  for (const pb::Explanation::Nodes& nodes : explanation.nodes()) {
    table.Add({(has_roles ? Format("for {}: ", nodes.role()) : "") + Count(nodes.count(), "node"),
               nodes.text(),
               {Shorten(nodes.names(), kNamesWidth), Style::kDim}});
  }
  return "\nThe nodes now:\n" + table.Text("  ");
}

std::string ExplanationText(const pb::Explanation& explanation) {
  const std::string state = Lower(pb::JobState::Value_Name(explanation.state()));
  std::string text = Format("Job {} {}", explanation.job(),
                            explanation.state() < pb::JobState::SUCCEEDED    ? "is " + state
                            : explanation.state() == pb::JobState::CANCELLED ? "was " + state
                                                                             : state);
  if (explanation.reason() != pb::Reason::NONE)
    text += Format(" ({})", pb::Reason::Value_Name(explanation.reason()));
  text += explanation.message() == state ? ".\n" : Format(": {}.\n", Printable(explanation.message()));
  if (explanation.has_failure() && explanation.failure().message() != explanation.message())
    text += Format("In attempt {}, {}.\n", explanation.failure().attempt(),
                   Printable(explanation.failure().message()));
  for (const pb::Finding& finding : explanation.findings()) {
    if (finding.message() != explanation.message())
      text += Format("Note: {}.\n", Printable(finding.message()));
  }
  if (explanation.has_expected_start_at()) {
    text +=
        Format("It should start {} ({}), if all jobs run as long as expected.\n",
               FromNowText(explanation.expected_start_at()), FormatLocal(explanation.expected_start_at()));
  }
  if (!explanation.start_note().empty())
    text += Format("When it will start is not known: {}.\n", explanation.start_note());
  text += BlockersText(explanation) + CensusText(explanation);
  Table table;
  for (const pb::Explanation::Suggestion& suggestion : explanation.suggestions())
    table.Add({suggestion.text(), {Join(suggestion.options(), " "), Style::kBold}});
  if (!explanation.suggestions().empty()) text += "\nSooner:\n" + table.Text("  ");
  const std::string verdict = VerdictText(explanation.failure());
  return verdict.empty() ? text : text + "\n" + verdict;
}

Result<int> ExplainJob(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::string name, ExpectOneJob(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ExplainJobRequest request;
  request.set_job(Printable(name));
  MUSTER_ASSIGN(const pb::Explanation explanation, client.Call<pb::Explanation>("ExplainJob", request));
  given.Has("json") ? PrintJson(explanation) : Print(ExplanationText(explanation));
  return 0;
}

Result<int> ListQueues(const ParsedFlags& given) {
  constexpr size_t kListWidth = 40;
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListQueuesResponse>("ListQueues", pb::ListQueuesRequest()));
  const auto limit = [](uint32_t seconds) {
    return seconds == 0 ? "none" : FormatDuration(std::chrono::seconds(seconds));
  };
  Table table(
      {"QUEUE", "NODES", "FREE GPUS", "RUNNING", "WAITING", "DEFAULT TIME", "MAX TIME", "PRIORITY", "FOR"});
  for (const pb::Queue& queue : listing.queues()) {
    std::vector<std::string> whom;
    if (!queue.users().empty()) whom.push_back(Shorten(Join(queue.users(), ", "), kListWidth));
    if (!queue.projects().empty())
      whom.push_back("project " + Shorten(Join(queue.projects(), ", "), kListWidth));
    const std::vector<std::string> nodes(queue.nodes().begin(), queue.nodes().end());
    table.Add(
        {queue.name(), nodes.empty() ? "none" : Shorten(CompressHostList(nodes), kListWidth),
         Format("{}/{}", queue.free_gpus(), queue.gpus()), std::to_string(queue.running()),
         std::to_string(queue.waiting()), limit(queue.default_time_s()), limit(queue.max_time_s()),
         Format("{}{}", queue.default_priority(),
                queue.max_priority() > queue.default_priority() ? Format(", up to {}", queue.max_priority())
                                                                : ""),
         (whom.empty() ? "all" : Join(whom, " in ")) + (queue.preemptible() ? "; preemptible" : "")});
  }
  given.Has("json") ? PrintJson(listing, "queues") : Print(table.Text());
  return 0;
}

Result<int> ListShares(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListSharesResponse>("ListShares", pb::ListSharesRequest()));
  const auto held = [](double amount, bool has_quota, double quota) {
    return jobspec::FormatGpus(amount) + (has_quota ? "/" + jobspec::FormatGpus(quota) : "");
  };
  Table table({"KIND", "NAME", "SHARE", "RECENT GPU HOURS", "GPUS", "PREEMPTIBLE", "CPUS", "JOBS", "USERS"});
  for (const pb::Share& share : listing.shares()) {
    table.Add({share.kind(), share.name(), Format("{}", share.share()),
               Format("{:.2f}", share.recent_gpu_hours()),
               held(share.gpus(), share.has_max_gpus(), share.max_gpus()),
               jobspec::FormatGpus(share.preemptible_gpus()),
               held(share.cpus(), share.has_max_cpus(), share.max_cpus()),
               held(share.jobs(), share.has_max_jobs(), share.max_jobs()), Join(share.users(), ", ")});
  }
  given.Has("json") ? PrintJson(listing, "shares") : Print(table.Text());
  return 0;
}

}  // namespace

std::vector<Command> SharingCommands() {
  return {
      {.name = "explain",
       .summary = "Say why a job waits, when it should start and what would start sooner; or why it failed",
       .usage = {"[OPTIONS] JOB"},
       .run = ExplainJob},
      {.name = "queues",
       .summary = "List the queues, with their nodes and limits",
       .usage = {"[OPTIONS]"},
       .run = ListQueues},
      {.name = "shares",
       .summary = "List projects and users, with their shares, recent usage and quotas",
       .usage = {"[OPTIONS]"},
       .run = ListShares,
       .details = "12/16 means that its jobs hold 12, and that its quota is 16."}};
}

}  // namespace muster::cli
