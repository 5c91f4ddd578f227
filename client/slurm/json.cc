#include "client/slurm/json.h"

#include "client/slurm/node_fields.h"
#include "client/slurm/reservations.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/proto/json.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

namespace out = pb::slurm;

out::Number NumberOf(std::optional<int64_t> value) {
  out::Number number;
  number.set_set(value.has_value());
  number.set_number(value.value_or(0));
  return number;
}

// In minutes. 0 seconds is no limit.
out::Number LimitOf(uint32_t seconds) {
  out::Number number = NumberOf(seconds > 0 ? std::optional<int64_t>((seconds + 59) / 60) : std::nullopt);
  number.set_infinite(seconds == 0);
  return number;
}

std::string OrEmpty(const std::string& text) { return text == "(null)" || text == "N/A" ? "" : text; }

void AssignList(google::protobuf::RepeatedPtrField<std::string>& list, const std::string& text) {
  for (const std::string_view item : Split(text, ',')) {
    if (!item.empty() && item != "(null)") list.Add(std::string(item));
  }
}

std::string UnstartedOf(const pb::Job& job) {
  return !job.has_array()                       ? ""
         : job.state() == pb::JobState::PENDING ? job.array().unstarted()
                                                : job.array().skipped();
}

uint64_t ArrayOf(const pb::Job& job) {
  return job.has_array() ? job.number() : ParseDigits(job.array_id()).value_or(0);
}

void AddTres(const Totals& totals, google::protobuf::RepeatedPtrField<out::Tres>& list) {
  // Slurm's own ids.
  for (const auto& [type, id, count] : {std::tuple("cpu", 1U, static_cast<double>(totals.cpus)),
                                        {"mem", 2U, static_cast<double>(totals.memory_mib)},
                                        {"node", 4U, static_cast<double>(totals.nodes)},
                                        {"gres", 1001U, jobspec::InGpus(totals.milligpus)}}) {
    if (count == 0) continue;
    out::Tres& tres = *list.Add();
    tres.set_type(type);
    tres.set_name(tres.type() == "gres" ? "gpu" : "");
    tres.set_id(id);
    tres.set_count(count);
  }
}

// `record` is an Account or one of its steps.
void AddOutcome(const Row& row, auto& record) {
  const auto halves = Split(row.exit, ':');
  const auto signal = static_cast<uint32_t>(ParseDigits(halves.back()).value_or(0));
  out::Account::Exit& exit = *record.mutable_exit_code();
  exit.set_return_code(static_cast<uint32_t>(ParseDigits(halves.front()).value_or(0)));
  exit.set_status(signal != 0               ? "SIGNALED"
                  : exit.return_code() != 0 ? "ERROR"
                  : row.end.seconds() == 0  ? "PENDING"
                                            : "SUCCESS");
  exit.mutable_signal()->set_signal_id(signal);
  if (signal != 0) exit.mutable_signal()->set_name(SignalName(static_cast<int>(signal)));
  out::Account::Time& time = *record.mutable_time();
  time.set_elapsed(row.Elapsed());
  time.set_submission(row.job.submitted_at().seconds());
  time.set_eligible(EligibleTime(row.job).seconds());
  time.set_start(row.start.seconds());
  time.set_end(row.end.seconds());
  *time.mutable_limit() = LimitOf(row.job.spec().time_limit_s());
  AddTres(row.totals, *record.mutable_tres()->mutable_requested());
  if (!row.nodes.empty()) AddTres(row.totals, *record.mutable_tres()->mutable_allocated());
}

void AddPlacement(const pb::Job& job, out::Job& record) {
  const Totals totals = TotalsOf(job);
  record.set_nodes(NodeList(job));
  *record.mutable_node_count() = NumberOf(totals.nodes);
  *record.mutable_cpus() = NumberOf(totals.cpus);
  *record.mutable_tasks() = NumberOf(totals.tasks);
  record.set_tres_req_str(Tres(totals));
  out::Job::Resources& resources = *record.mutable_job_resources();
  if (record.nodes().empty()) return;
  record.set_batch_host(job.replicas(0).host());
  record.set_tres_alloc_str(Tres(totals));
  resources.set_nodes(record.nodes());
  resources.set_allocated_cores(totals.cpus);
  resources.set_allocated_cpus(totals.cpus);
  resources.set_allocated_hosts(totals.nodes);
  for (const pb::Replica& replica : job.replicas()) {
    out::Job::Node& node = *resources.add_allocated_nodes();
    node.set_nodename(replica.host());
    node.set_cpus_used(replica.cpus());
    node.set_memory_used(replica.usage().memory_mib());
    node.set_memory_allocated(replica.memory_mib());
  }
}

// `record` is a Job or an Account.
void AddNames(const pb::Job& job, auto& record) {
  record.set_job_id(ParseDigits(RawId(job)).value_or(0));
  record.set_name(JobName(job));
  record.set_account(job.spec().project());
  record.set_partition(job.spec().queue());
  record.set_qos(job.spec().slurm().qos());
  record.set_cluster(std::string(jobspec::kSlurmClusterName));
  *record.mutable_priority() = NumberOf(job.spec().priority());
}

}  // namespace

void JsonListing::Add(const google::protobuf::Message& record) {
  records_ += (records_.empty() ? "\n    " : ",\n    ") + ToJson(record, JsonStyle::kOneLine);
}

std::string JsonListing::Text() const {
  out::Meta meta;
  meta.mutable_plugin()->set_data_parser(std::string(kJsonSchema));
  out::Meta::Release& release = *meta.mutable_slurm();
  release.set_release(std::string(kImitatedVersion));
  const auto numbers = Split(kImitatedVersion, '.');
  release.mutable_version()->set_major(static_cast<uint32_t>(ParseDigits(numbers[0]).value_or(0)));
  release.mutable_version()->set_minor(static_cast<uint32_t>(ParseDigits(numbers[1]).value_or(0)));
  return Format("{{\n  \"meta\": {},\n  \"{}\": [{}\n  ],\n  \"warnings\": [],\n  \"errors\": []\n}}\n",
                ToJson(meta, JsonStyle::kOneLine), key_, records_);
}

out::Job ToOutput(const pb::Job& job) {
  const pb::JobSpec& spec = job.spec();
  out::Job record;
  AddNames(job, record);
  AddPlacement(job, record);
  const Owner& owner = OwnerOf(job);
  record.set_user_name(job.user());
  record.set_group_name(owner.group);
  if (const auto uid = ParseDigits(owner.uid)) record.set_user_id(static_cast<uint32_t>(*uid));
  if (const auto gid = ParseDigits(owner.gid)) record.set_group_id(static_cast<uint32_t>(*gid));
  record.set_job_state(StateName(job));
  record.set_state_reason(ReasonName(job));
  record.set_batch_flag(!spec.alloc());
  record.set_requeue(!spec.slurm().no_requeue());
  record.set_hold(job.reason() == pb::Reason::HELD);
  record.set_restart_cnt(job.attempt());
  record.set_exit_code(WaitStatus(job));
  *record.mutable_array_job_id() = NumberOf(ArrayOf(job));
  *record.mutable_array_task_id() =
      NumberOf(job.has_array_index() ? std::optional(job.array_index()) : std::nullopt);
  record.set_array_task_string(UnstartedOf(job));
  *record.mutable_het_job_id() = NumberOf(OffsetOf(job) ? job.number() - OffsetOf(job).value_or(0) : 0);
  *record.mutable_het_job_offset() = NumberOf(OffsetOf(job).value_or(0));
  record.set_het_job_id_set(OffsetOf(job) ? HetIdSet(job) : "");
  *record.mutable_cpus_per_task() = NumberOf(std::max(spec.slurm().cpus_per_task(), 1U));
  *record.mutable_memory_per_node() = NumberOf(spec.roles(0).memory_mib());
  *record.mutable_time_limit() = LimitOf(spec.time_limit_s());
  record.set_nice(-spec.priority());
  record.set_submit_time(job.submitted_at().seconds());
  record.set_eligible_time(EligibleTime(job).seconds());
  record.set_start_time(StartTime(job).seconds());
  record.set_end_time(EndTime(job).seconds());
  record.set_command(OrEmpty(Command(job)));
  record.set_comment(spec.slurm().comment());
  record.set_current_working_directory(spec.roles(0).chdir());
  record.set_dependency(job.state() == pb::JobState::PENDING ? spec.dependency() : "");
  record.set_features(spec.roles(0).constraint());
  record.set_required_nodes(Join(spec.nodelist(), ","));
  record.set_excluded_nodes(Join(spec.exclude(), ","));
  record.set_resv_name(spec.reservation());
  const ScriptFiles files = FilesOf(job);
  record.set_standard_input(files.input);
  record.set_standard_output(files.output);
  record.set_standard_error(files.error);
  record.set_tres_per_node(OrEmpty(GpusPerNode(job)));
  record.set_wckey(spec.slurm().wckey());
  record.set_licenses(spec.slurm().licenses());
  return record;
}

out::Step ToOutput(const Row& step) {
  out::Step record;
  record.set_id(RawId(step.job) + step.suffix);
  record.set_name(step.name);
  record.set_user_name(step.job.user());
  record.set_partition(step.job.spec().queue());
  record.set_state(step.state);
  record.set_nodes(step.nodes);
  record.set_number_tasks(step.totals.tasks);
  record.set_number_cpus(step.totals.cpus);
  record.set_start_time(step.start.seconds());
  return record;
}

out::Node ToOutput(const pb::Node& node, const Partitions& partitions) {
  out::Node record;
  record.set_name(node.host());
  record.set_hostname(node.name());
  record.set_address(node.address());
  AssignList(*record.mutable_state(), Join(NodeStateFlags(node), ","));
  AssignList(*record.mutable_partitions(), partitions.NamesOf(node));
  AssignList(*record.mutable_features(), NodeFeatures(node));
  *record.mutable_active_features() = record.features();
  record.set_cpus(node.cpus());
  record.set_alloc_cpus(node.cpus_allocated());
  record.set_alloc_idle_cpus(node.cpus() - std::min(node.cpus(), node.cpus_allocated()));
  record.set_real_memory(node.memory_mib());
  record.set_alloc_memory(node.memory_allocated_mib());
  record.set_gres(OrEmpty(NodeGres(node)));
  record.set_gres_used(OrEmpty(NodeGres(node, true)));
  record.set_tres(NodeTres(node, false));
  record.set_tres_used(NodeTres(node, true));
  record.set_reason(node.reason());
  record.set_version(node.version());
  return record;
}

out::Partition ToOutput(const pb::Queue& queue, const Partitions& partitions) {
  const Totals totals = partitions.TotalsOf(queue);
  out::Partition record;
  record.set_name(queue.name());
  record.mutable_nodes()->set_configured(partitions.HostsOf(queue));
  record.mutable_nodes()->set_total(totals.nodes);
  record.mutable_cpus()->set_total(totals.cpus);
  *record.mutable_defaults()->mutable_time() = LimitOf(queue.default_time_s());
  *record.mutable_maximums()->mutable_time() = LimitOf(queue.max_time_s());
  record.mutable_tres()->set_configured(Tres(totals));
  return record;
}

out::Reservation ToOutput(const pb::ReservationView& view) {
  out::Reservation record;
  record.set_name(view.name());
  record.set_node_list(ReservedHosts(view));
  record.set_node_count(view.nodes_size());
  record.set_users(Join(view.users(), ","));
  record.set_accounts(Join(view.projects(), ","));
  record.set_start_time(view.start_at().seconds());
  record.set_end_time(view.end_at().seconds());
  AssignList(*record.mutable_flags(), Join(ReservationFlags(view), ","));
  return record;
}

out::NodeGroup ToOutput(const std::vector<const pb::Node*>& nodes, const pb::Queue& queue,
                        const Partitions& partitions) {
  const out::Node first = ToOutput(*nodes[0], partitions);
  out::NodeGroup record;
  *record.mutable_node()->mutable_state() = first.state();
  *record.mutable_partition() = ToOutput(queue, partitions);
  record.mutable_features()->set_total(Join(first.features(), ","));
  record.mutable_features()->set_active(record.features().total());
  record.mutable_gres()->set_total(first.gres());
  record.mutable_gres()->set_used(first.gres_used());
  record.mutable_reason()->set_description(first.reason());
  record.mutable_memory()->set_minimum(first.real_memory());
  record.mutable_memory()->set_maximum(first.real_memory());
  for (const pb::Node* node : nodes) {
    record.mutable_nodes()->add_nodes(node->host());
    record.mutable_nodes()->add_hostnames(node->name());
    record.mutable_nodes()->add_addresses(node->address());
    record.mutable_memory()->set_allocated(record.memory().allocated() + node->memory_allocated_mib());
  }
  const auto set_tally = [&](auto& tally, bool of_cpus) {
    const NodeTally sums = TallyOf(nodes, of_cpus);
    tally.set_allocated(sums.allocated);
    tally.set_idle(sums.idle);
    tally.set_other(sums.other);
    tally.set_total(sums.total);
  };
  set_tally(*record.mutable_nodes(), false);
  set_tally(*record.mutable_cpus(), true);
  return record;
}

out::Account AccountJson(std::span<const Row> rows) {
  const Row& own = rows[0];
  const pb::Job& job = own.job;
  out::Account record;
  AddNames(job, record);
  AddOutcome(own, record);
  record.set_user(job.user());
  record.set_group(OwnerOf(job).group);
  record.set_nodes(own.nodes.empty() ? "None assigned" : own.nodes);
  record.set_working_directory(job.spec().roles(0).chdir());
  record.mutable_state()->set_current(own.state);
  record.mutable_state()->set_reason(ReasonName(job));
  record.mutable_array()->set_job_id(ArrayOf(job));
  *record.mutable_array()->mutable_task_id() =
      NumberOf(job.has_array_index() ? std::optional(job.array_index()) : std::nullopt);
  record.mutable_array()->set_task(UnstartedOf(job));
  record.mutable_het()->set_job_id(OffsetOf(job) ? job.number() - OffsetOf(job).value_or(0) : 0);
  *record.mutable_het()->mutable_job_offset() = NumberOf(OffsetOf(job));
  record.mutable_comment()->set_job(job.spec().slurm().comment());
  record.mutable_required()->set_cpus(own.totals.cpus);
  *record.mutable_required()->mutable_memory_per_node() = NumberOf(job.spec().roles(0).memory_mib());
  record.set_allocation_nodes(own.totals.nodes);
  for (const Row& row : rows.subspan(1)) {
    out::Account::Step& step = *record.add_steps();
    AddOutcome(row, step);
    step.mutable_step()->set_name(row.name);
    step.mutable_step()->mutable_id()->set_job_id(record.job_id());
    step.mutable_step()->mutable_id()->set_step_id(row.suffix.substr(1));
    step.set_state(row.state);
    step.mutable_nodes()->set_count(row.totals.nodes);
    step.mutable_nodes()->set_range(row.nodes);
    step.mutable_tasks()->set_count(row.totals.tasks);
  }
  return record;
}

}  // namespace muster::slurm
