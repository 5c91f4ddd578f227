#include "scheduler/views/file_views.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/limits.h"
#include "scheduler/core/state.h"

namespace muster::scheduler {
namespace {

// The newest attempt has left files that no attempt starts from.
void AddWarnings(const pb::JobRecord& record, pb::FilesSummary& summary) {
  constexpr int kMaxWarnings = 20;
  *summary.mutable_warnings() = record.files().troubles();
  for (const pb::Replica& replica : record.attempt().replicas()) {
    if (summary.warnings_size() >= kMaxWarnings) break;
    if (replica.unsaved() && replica.state() >= pb::Replica::LOST && !replica.processes().empty()) {
      summary.add_warnings(Format("{} was lost with {}, and with it what it had not yet saved",
                                  replica.name(), replica.node()));
    } else if (!replica.kept_dir().empty() && !replica.files_ending().delivered()) {
      summary.add_warnings(
          Format("what {} could not save is in {}:{}", replica.name(), replica.node(), replica.kept_dir()));
    }
  }
  if (const auto& nodes = record.files().saved().files().nodes(); !nodes.empty()) {
    summary.add_warnings(Format("some files are only on {}, where `muster pull` finds them while {} up",
                                Shorten(Join(nodes, ", "), jobspec::kMaxNameBytes),
                                nodes.size() > 1 ? "they are" : "it is"));
  }
  if (saves::EndedUnfinished(record) && record.files().going_back() == pb::FileState::TRYING) {
    summary.add_warnings(
        Format("it went back to an earlier save, and wrote no checkpoint since; `muster pull {} "
               "--unfinished` has the newer files",
               core::LabelOf(record)));
  } else if (saves::EndedUnfinished(record)) {
    summary.add_warnings(
        Format("it ended while it was writing files, which replace none of its last save; `muster pull {} "
               "--unfinished` has them as they were left",
               core::LabelOf(record)));
  }
}

}  // namespace

void DescribeFiles(const pb::JobRecord& record, pb::Job& job) {
  const pb::FileState& files = record.files();
  if (record.files_dir().empty()) {
    job.set_checkpoint_tree(record.checkpoint_tree());
    job.set_output_tree(saves::EndedUnfinished(record) ? files.aside().output() : record.output_tree());
  } else {
    job.set_checkpoint_dir(CheckpointDir(record.files_dir()));
    job.set_output_dir(OutputDir(record.files_dir()));
  }
  if (!record.has_files() && !record.has_kept_files() &&
      std::ranges::none_of(record.attempt().replicas(),
                           [](const pb::Replica& replica) { return replica.saves() || replica.unsaved(); })) {
    return;
  }
  pb::FilesSummary& summary = *job.mutable_files();
  *summary.mutable_results() =
      (saves::EndedUnfinished(record) ? files.aside() : files.saved().files()).results();
  if (files.saved().has_time()) *summary.mutable_saved_at() = files.saved().time();
  summary.set_set_aside(files.has_aside());
  *summary.mutable_on_nodes() = files.copies();
  AddWarnings(record, summary);
}

Result<blobs::ListingSource> SourceOf(const pb::JobRecord& record, const pb::ListFilesRequest& request) {
  constexpr int kMaxPaths = 100;
  const std::string label = core::LabelOf(record);
  if (core::IsArray(record) && request.kind() != pb::ListFilesRequest::CODE)
    return Invalid(Format("job {} is an array", label), Format("name one element, as in {}_0", label));
  if (request.unfinished() && !record.files().has_aside())
    return Error{ErrorCode::kNotFound, Format("no files of job {} have been set aside", label),
                 "its last save has all that it left"};
  if (request.paths_size() > kMaxPaths) return Invalid(Format("name at most {} paths", kMaxPaths));
  blobs::ListingSource source{
      .owner = record.user(), .snapshot = record.spec().snapshot(), .kind = request.kind()};
  if (request.kind() == pb::ListFilesRequest::CODE && source.snapshot.empty())
    source.snapshot = record.spec().code();
  const pb::FileState files = saves::StateOf(record);
  source.files =
      request.unfinished() ? files.aside() : (files.has_resumed() ? files.resumed() : files.saved()).files();
  if (files.has_resumed()) source.files.clear_output();
  if (!request.unfinished() && saves::EndedUnfinished(record)) source.unfinished = files.aside();
  for (const std::string& path : request.paths()) {
    if (path.size() > jobspec::kMaxPathBytes)
      return Invalid(Format("a path has at most {} bytes", jobspec::kMaxPathBytes));
  }
  source.paths = {{request.paths().begin(), request.paths().end()}, record.spec().dir()};
  return source;
}

}  // namespace muster::scheduler
