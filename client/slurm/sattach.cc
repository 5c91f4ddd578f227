#include <algorithm>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/selection.h"
#include "client/slurm/task_output.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::slurm {
namespace {

std::string LayoutOf(const pb::Job& job, const pb::Step& step) {
  std::string text =
      Format("Job step layout:\n\t{} tasks, {} nodes\n\n", step.shape().tasks(), step.parts_size());
  for (int node = 0; node < step.parts_size(); ++node) {
    const pb::Step::Part& part = step.parts(node);
    text += Format("\tNode {} ({}), {} task(s):", node,
                   job.replicas(static_cast<int>(part.position())).host(), part.ranks_size());
    for (const uint32_t rank : part.ranks()) text += Format(" {}", rank);
    text += "\n";
  }
  return text;
}

Result<int> Follow(client::Client& client, const ParsedFlags& given, const pb::Job& job,
                   const pb::Step& step) {
  // -1 stands for all tasks.
  MUSTER_ASSIGN(const int64_t for_output, given.Has("output-filter")
                                              ? given.Integer("output-filter", 0, step.shape().tasks() - 1)
                                              : -1);
  MUSTER_ASSIGN(const int64_t for_errors,
                given.Has("error-filter") ? given.Integer("error-filter", 0, step.shape().tasks() - 1) : -1);
  TaskOutput output(job, {{.label = given.Has("label")}});
  pb::ReadLogsRequest request;
  request.set_job(job.id());
  request.set_attempt(job.attempt());
  request.set_step(step.number());
  request.set_wait_ms(client::WaitMillis(client::kNoDeadline));
  client.WaitOutAnyOutage();
  while (true) {
    MUSTER_ASSIGN(pb::ReadLogsResponse page, client.Call<pb::ReadLogsResponse>("ReadLogs", request));
    for (const pb::LogStream& stream : page.streams())
      (*request.mutable_offsets())[stream.rank()] = stream.offset();
    for (pb::LogPiece& piece : *page.mutable_pieces()) {
      const int64_t wanted = piece.is_error() ? for_errors : for_output;
      if (wanted >= 0 && wanted != piece.rank()) piece.clear_data();
    }
    MUSTER_TRY(output.Take(page));
    if (page.complete()) return page.step().exit_code();
  }
}

}  // namespace

QueryFlags SattachFlags() {
  constexpr const char* kNoInput = "a step's input is its srun's alone; `muster shell JOB` enters the job";
  return {{{.name = "label", .letter = 'l', .help = "Put the task's number before each line"},
           {"output-filter", 0, "", "TASK", "Only this task's standard output"},
           {"error-filter", 0, "", "TASK", "Only this task's standard error"},
           {.name = "layout", .help = "Only say which tasks are on which node"},
           {"help", 'h', "", "", "Show this help"},
           {"usage", 'u'},
           {"quiet", 'Q'}},
          {{"verbose", 'v'}},
          {{"input-filter", 0, "", "V", kNoInput}, {"pty", 0, "", "", kNoInput}}};
}

Result<int> Sattach(const ParsedFlags& given) {
  MUSTER_ASSIGN(const Args ids, ExpandJobIds(given.words));
  if (ids.size() != 1 || ids[0].find('.') == std::string::npos)
    return Invalid("name one step", "write JOB.STEP; `squeue -s` lists them");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<pb::Job> rows, RowsOf(client, ids[0]));
  MUSTER_ASSIGN(
      const pb::Job job,
      rows.empty() ? pb::Job() : client::GetJob(client, WholeJobId(rows[0].id()), client::Detail::kFull));
  MUSTER_ASSIGN(const pb::Step step, FindSrunStep(job, ids[0].substr(ids[0].find('.') + 1)));
  if (!given.Has("layout")) return Follow(client, given, job, step);
  cli::Print(LayoutOf(job, step));
  return 0;
}

}  // namespace muster::slurm
