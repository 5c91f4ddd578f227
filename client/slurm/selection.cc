#include "client/slurm/selection.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "client/slurm/job_fields.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_components.h"

namespace muster::slurm {
namespace {

void AddComponentRows(pb::Job job, std::vector<pb::Job>& rows) {
  const pb::JobSpec spec = std::move(*job.mutable_spec());
  const auto replicas = std::move(*job.mutable_replicas());
  job.clear_replicas();
  const std::vector<jobspec::SlurmComponent> components = jobspec::ComponentsOf(spec);
  std::vector<pb::JobSpec> parts = jobspec::SplitComponents(spec);
  for (size_t offset = 0; offset < parts.size(); ++offset) {
    pb::Job& row = rows.emplace_back(job);
    row.set_id(Format("{}+{}", job.id(), offset));
    row.set_number(job.number() + offset);
    *row.mutable_spec() = std::move(parts[offset]);
    pb::SlurmSpec& slurm = *row.mutable_spec()->mutable_slurm();
    slurm.set_output(spec.slurm().output());
    slurm.set_error(spec.slurm().error());
    // Blanks, by which HetIdSet counts them.
    while (slurm.components_size() < spec.slurm().components_size()) slurm.add_components();
    if (!replicas.empty())
      row.mutable_replicas()->Assign(replicas.begin() + components[offset].first,
                                     replicas.begin() + components[offset].end);
  }
}

// A component's raw id is not in the scheduler's index, but it follows soon after its job's.
Result<pb::Job> FindJobWithId(client::Client& client, const std::string& id) {
  auto job = client::GetJob(client, id, client::Detail::kBrief);
  const uint64_t number = ParseDigits(id).value_or(0);
  if (!IsMissing(job) || number == 0) return job;
  pb::ListJobsRequest request;
  request.set_all(true);
  request.set_page_size(jobspec::kMaxComponents);
  request.set_page_token(std::to_string(number - std::min<uint64_t>(number, jobspec::kMaxComponents)));
  MUSTER_ASSIGN(const pb::ListJobsResponse before, client.Call<pb::ListJobsResponse>("ListJobs", request));
  const auto leader = std::ranges::find_if(before.jobs(), [&](const pb::Job& each) {
    return each.number() < number && number <= each.number() + each.spec().slurm().components_size();
  });
  return leader == before.jobs().end() ? job : *leader;
}

void AddRows(pb::Job job, std::vector<pb::Job>& rows) {
  if (jobspec::IsHeterogeneous(job.spec())) return AddComponentRows(std::move(job), rows);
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
                                                 "DEADLINE",  "DL",        "REVOKED",
                                                 "RV",        "STOPPED",   "ST",
                                                 "SIGNALING", "SI",        "SPECIAL_EXIT",
                                                 "SE",        "STAGE_OUT", "SO"};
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

std::vector<std::string> ValuesOf(const ParsedFlags& given, std::string_view flag) {
  std::vector<std::string> values;
  for (const ParsedFlags::Given& each : given.given) {
    if (each.name == flag) values.push_back(each.value);
  }
  return values;
}

Result<int64_t> ReadSeconds(const ParsedFlags& given, const char* flag, int64_t otherwise) {
  if (!given.Has(flag)) return otherwise;
  const auto length = ParseDuration(given.Value(flag), std::chrono::minutes(1));
  if (!length.ok()) return length.error().At(Format("--{}", flag));
  return *length / std::chrono::seconds(1);
}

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
    const bool is_component = ParseDigits(WholeJobId(job)) && ParseDigits(job.substr(job.find('+') + 1));
    if (!is_component && !jobspec::ParseElementId(job))
      return Invalid("Invalid job id: " + Printable(id), "`squeue --name` finds a job's id");
  }
  return ids;
}

Result<std::vector<pb::Job>> RowsOf(client::Client& client, const std::string& id) {
  const std::string named = id.substr(0, id.find('.'));
  MUSTER_ASSIGN(pb::Job job, FindJobWithId(client, WholeJobId(named)));
  const bool is_whole =
      named == WholeJobId(named) &&
      (!jobspec::IsHeterogeneous(job.spec()) || ParseDigits(named).value_or(job.number()) == job.number());
  std::vector<pb::Job> rows;
  if (job.has_array()) {
    pb::ListJobsRequest request;
    request.set_all(true);
    request.set_array(job.id());
    MUSTER_ASSIGN(const pb::ListJobsResponse elements, client::ListAllJobs(client, request));
    rows.assign(elements.jobs().begin(), elements.jobs().end());
  }
  AddRows(std::move(job), rows);
  if (is_whole) return rows;
  std::erase_if(rows, [&](const pb::Job& row) { return row.id() != named && RawId(row) != named; });
  if (rows.empty()) return Error{ErrorCode::kNotFound, "there is no job " + named};
  return rows;
}

Result<std::vector<pb::Job>> RowsOfAll(client::Client& client, const std::vector<std::string>& ids) {
  std::vector<pb::Job> rows;
  std::set<std::string> seen;
  for (const std::string& id : ids) {
    auto found = RowsOf(client, id);
    if (IsMissing(found)) continue;
    MUSTER_TRY(found);
    for (pb::Job& row : *found) {
      if (seen.insert(JobId(row)).second) rows.push_back(std::move(row));
    }
  }
  return rows;
}

Result<std::string> IdToChange(client::Client& client, const std::string& id,
                               const std::set<std::string>& named) {
  if (jobspec::ParseElementId(id)) return id;
  const auto job = FindJobWithId(client, WholeJobId(id));
  if (IsMissing(job)) return id;
  MUSTER_TRY(job);
  if (!jobspec::IsHeterogeneous(job->spec())) return id.ends_with("+0") ? WholeJobId(id) : id;
  const auto is_named = [&](const pb::Job& row) {
    return named.contains(row.id()) || named.contains(RawId(row));
  };
  if (named.contains(job->id()) || std::ranges::all_of(RowsOf(*job), is_named)) return job->id();
  return Invalid(
      Format("{} is a component of job {}, whose components start and end together", id, job->id()),
      "name job " + job->id());
}

std::vector<pb::Job> RowsOf(pb::Job job) {
  std::vector<pb::Job> rows;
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

Result<pb::Step> FindSrunStep(const pb::Job& job, const std::string& id) {
  const auto step = std::ranges::find_if(job.steps(), [&](const pb::Step& candidate) {
    return candidate.kind() == pb::Step::SRUN && candidate.has_started_at() &&
           ParseDigits(id) == candidate.srun_id();
  });
  if (step == job.steps().end())
    return Error{ErrorCode::kNotFound, Format("job {} has no step {}", job.id(), Quoted(id))};
  return *step;
}

Status Filter(client::Client& client, const ParsedFlags& given, std::vector<pb::Job>& rows,
              const HadState& had_state) {
  MUSTER_ASSIGN(const std::set<std::string> states, ReadStates(given));
  MUSTER_ASSIGN(const auto nodes,
                given.Has("nodelist") ? ExpandHostList(given.Value("nodelist")) : std::vector<std::string>());
  MUSTER_ASSIGN(const pb::Cluster cluster,
                given.Has("me") || given.Has("notme")
                    ? client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest())
                    : pb::Cluster());
  const auto passes = [&](const char* flag, const std::vector<std::string_view>& values) {
    const std::vector<std::string> wanted = given.List(flag);
    return wanted.empty() || std::ranges::find_first_of(wanted, values) != wanted.end();
  };
  const Owner nobody;
  const auto is_listed = [&](const pb::Replica& replica) {
    return std::ranges::count(nodes, replica.node()) + std::ranges::count(nodes, replica.host()) > 0;
  };
  std::erase_if(rows, [&](const pb::Job& job) {
    const std::string partitions = job.spec().queue() + "," + job.spec().slurm().partition();
    const pb::SlurmSpec& slurm = job.spec().slurm();
    const Owner& owner = given.Has("user") || given.Has("group") ? OwnerOf(job) : nobody;
    const auto is_in = [&](const std::string& state) {
      return had_state ? had_state(job, state) : state == StateName(job);
    };
    // "matlab:2" asks for two of that licence.
    std::vector<std::string_view> licenses = Split(slurm.licenses(), ',');
    for (std::string_view& each : licenses) each = each.substr(0, each.find(':'));
    return !passes("user", {job.user(), owner.uid}) || !passes("group", {owner.group, owner.gid}) ||
           (given.Has("me") && job.user() != cluster.user()) ||
           (given.Has("notme") && job.user() == cluster.user()) || !passes("qos", {slurm.qos()}) ||
           !passes("wckey", {slurm.wckey()}) || !passes("licenses", licenses) ||
           !passes("reservation", {job.spec().reservation()}) || !passes("reason", {ReasonName(job)}) ||
           !passes("constraints", {job.spec().roles(0).constraint()}) ||
           !passes("account", {job.spec().project(), job.spec().slurm().account()}) ||
           !passes("partition", Split(partitions, ',')) || !passes("name", {JobName(job)}) ||
           (!states.empty() && std::ranges::none_of(states, is_in)) ||
           (!nodes.empty() &&
            (job.state() == pb::JobState::PENDING || std::ranges::none_of(job.replicas(), is_listed)));
  });
  return {};
}

}  // namespace muster::slurm
