#include "client/slurm/selection.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "client/slurm/job_fields.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"

namespace muster::slurm {
namespace {

void AddRows(pb::Job job, std::vector<pb::Job>& rows) {
  if (!job.has_array()) return rows.push_back(std::move(job));
  job.clear_started_at();
  if (!job.array().unstarted().empty()) rows.emplace_back(job).set_state(pb::JobState::PENDING);
  job.set_state(pb::JobState::CANCELLED);
  job.set_reason(pb::Reason::CANCELLED);
  if (!job.array().skipped().empty()) rows.push_back(std::move(job));
}

Result<std::set<std::string>> ReadStates(const ParsedFlags& given) {
  // Those that no job has here can still be asked for.
  static const std::vector<std::string> known = {"PENDING",   "RUNNING",   "COMPLETING",
                                                 "COMPLETED", "FAILED",    "CANCELLED",
                                                 "TIMEOUT",   "NODE_FAIL", "OUT_OF_MEMORY",
                                                 "SUSPENDED", "S",         "CONFIGURING",
                                                 "CF",        "PREEMPTED", "PR",
                                                 "REQUEUED",  "RQ",        "RESIZING",
                                                 "RS",        "BOOT_FAIL", "BF",
                                                 "DEADLINE",  "DL"};
  std::set<std::string> states;
  for (const std::string& text : given.List("states")) {
    if (Upper(text) == "ALL") return std::set<std::string>();
    const auto state = std::ranges::find_if(known, [&](const std::string& name) {
      return name == Upper(text) || ShortState(name) == Upper(text);
    });
    if (state == known.end())
      return Invalid("there is no state " + Quoted(text),
                     DidYouMean(Upper(text), known, "write it like PENDING or PD"));
    states.insert(*state);
  }
  return states;
}

}  // namespace

Result<std::vector<std::string>> ExpandJobIds(const std::vector<std::string>& lists) {
  std::vector<std::string> ids;
  for (std::string_view rest : lists) {
    while (!rest.empty()) {
      const size_t open = rest.find("_[");
      const bool has_range = open < rest.find_first_of(", ");
      const size_t end = std::min(rest.find_first_of(", ", has_range ? rest.find(']') : 0), rest.size());
      const std::string_view item = rest.substr(0, end);
      rest.remove_prefix(std::min(end + 1, rest.size()));
      if (!has_range && !item.empty()) ids.emplace_back(item.substr(0, item.find("_*")));
      if (!has_range) continue;
      MUSTER_ASSIGN(const jobspec::Array array,
                    jobspec::ParseArray(item.substr(open + 2, item.find(']') - open - 2)));
      for (const uint32_t index : array.indices) ids.push_back(Format("{}_{}", item.substr(0, open), index));
    }
  }
  for (const std::string& id : ids) {
    const std::string job = id.substr(0, id.find('.'));
    if (!ParseDigits(job) && !jobspec::ParseElementId(job))
      return Invalid("Invalid job id: " + Printable(id), "`squeue --name` finds a job's id");
  }
  return ids;
}

Result<std::vector<pb::Job>> RowsOf(client::Client& client, const std::string& id) {
  MUSTER_ASSIGN(pb::Job job, client::GetJob(client, id.substr(0, id.find('.')), client::Detail::kBrief));
  std::vector<pb::Job> rows;
  if (job.has_array()) {
    pb::ListJobsRequest request;
    request.set_all(true);
    request.set_array(job.id());
    MUSTER_ASSIGN(const pb::ListJobsResponse elements, client::ListAllJobs(client, request));
    rows.assign(elements.jobs().begin(), elements.jobs().end());
  }
  AddRows(std::move(job), rows);
  return rows;
}

Result<std::vector<pb::Job>> AllRows(client::Client& client, bool finished_too, const std::string& user) {
  pb::ListJobsRequest request;
  request.set_all(finished_too);
  request.set_user(Printable(user));
  MUSTER_ASSIGN(pb::ListJobsResponse listing, client::ListAllJobs(client, request));
  std::vector<pb::Job> rows;
  for (pb::Job& job : *listing.mutable_jobs()) AddRows(std::move(job), rows);
  return rows;
}

std::vector<pb::Job> Unfold(std::vector<pb::Job> rows) {
  std::vector<pb::Job> unfolded;
  for (pb::Job& row : rows) {
    if (!row.has_array()) {
      unfolded.push_back(std::move(row));
      continue;
    }
    const jobspec::Array array = *jobspec::ParseArray(
        row.state() == pb::JobState::CANCELLED ? row.array().skipped() : row.array().unstarted());
    row.clear_array();
    row.set_array_id(row.id());
    for (const uint32_t index : array.indices) {
      row.set_id(Format("{}_{}", row.array_id(), index));
      row.set_array_index(index);
      unfolded.push_back(row);
    }
  }
  return unfolded;
}

Status Filter(client::Client& client, const ParsedFlags& given, std::vector<pb::Job>& rows) {
  MUSTER_ASSIGN(const std::set<std::string> states, ReadStates(given));
  MUSTER_ASSIGN(const auto nodes,
                given.Has("nodelist") ? ExpandHostList(given.Value("nodelist")) : std::vector<std::string>());
  MUSTER_ASSIGN(
      const pb::Cluster cluster,
      given.Has("me") ? client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()) : pb::Cluster());
  const auto passes = [&](const char* flag, const std::vector<std::string_view>& values) {
    const std::vector<std::string> wanted = given.List(flag);
    return wanted.empty() || std::ranges::find_first_of(wanted, values) != wanted.end();
  };
  const auto is_listed = [&](const pb::Replica& replica) {
    return std::ranges::count(nodes, replica.node()) + std::ranges::count(nodes, replica.host()) > 0;
  };
  std::erase_if(rows, [&](const pb::Job& job) {
    const std::string partitions = job.spec().queue() + "," + job.spec().slurm().partition();
    return !passes("user", {job.user()}) || (given.Has("me") && job.user() != cluster.user()) ||
           !passes("account", {job.spec().project(), job.spec().slurm().account()}) ||
           !passes("partition", Split(partitions, ',')) || !passes("name", {JobName(job)}) ||
           (!states.empty() && !states.contains(StateName(job))) ||
           (!nodes.empty() &&
            (job.state() == pb::JobState::PENDING || std::ranges::none_of(job.replicas(), is_listed)));
  });
  return {};
}

}  // namespace muster::slurm
