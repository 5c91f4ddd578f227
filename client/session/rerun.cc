#include "client/session/rerun.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "client/session/late_changes.h"
#include "client/session/results.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/installer.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/data_source.h"
#include "filetree/trees/git.h"

namespace muster::cli {
namespace {

// What held only for the first run's place in the queue.
pb::JobSpec WithoutTiming(const pb::Job& job) {
  pb::JobSpec spec = job.spec();
  spec.clear_hold();
  spec.clear_begin_at();
  spec.clear_begin_after_s();
  if (job.has_array_index()) spec.set_array(std::to_string(job.array_index()));
  return spec;
}

// The record has only the job's directory, and the job may import code from elsewhere in its repository.
void CheckRestOfRepository(const std::string& dir, pb::Payload& payload) {
  const auto head =
      payload.has_git() && !trees::IsRepositoryTop(dir) ? trees::AskForHead(dir)() : std::nullopt;
  if (!head || (head->commit == payload.git().commit() && head->dirty == false && !payload.git().dirty()))
    return;
  Warn(Format("the repository may have changed outside {}, and the rerun sees those files as they are now",
              dir));
  payload.mutable_git()->set_dirty(true);
}

Status TakeRecordedCode(client::Client& client, const pb::Job& job, const pb::Payload& payload,
                        jobspec::Submission& submission) {
  pb::JobSpec& spec = submission.spec;
  spec.set_snapshot(job.spec().snapshot().empty() ? job.spec().code() : job.spec().snapshot());
  if (spec.snapshot().empty()) {
    if (!spec.dir().empty())
      submission.warnings.push_back(
          Format("job {} has no recorded code, so this runs what {} has now", job.id(), spec.dir()));
    return {};
  }
  spec.set_dir(job.spec().dir());
  if (payload.has_git()) *submission.payload.mutable_git() = payload.git();
  if (!payload.has_unrecorded()) return {};
  pb::Unrecorded& unrecorded = *submission.payload.mutable_unrecorded() = payload.unrecorded();
  if (job.spec().snapshot().empty()) {
    MUSTER_ASSIGN(*spec.mutable_snapshot(), CodeAtStart(client, job, unrecorded));
  }
  CheckRestOfRepository(spec.dir(), submission.payload);
  Note(
      Format("it runs in a copy of the directory that job {} had, and sees all outside it as it is now; "
             "`muster pull` fetches what it writes",
             job.id()));
  TellOfUnrecorded(unrecorded, "taken as they are now");
  return {};
}

void CheckJobSources(client::Client& client, const pb::Job& job, jobspec::Submission& submission) {
  for (const pb::DataSource& data : job.spec().data()) {
    const std::optional<saves::JobSource> named = saves::SplitJobSource(data.source());
    const bool is_kept =
        std::ranges::count(submission.spec.data(), data.source(), &pb::DataSource::source) != 0;
    if (!named || !is_kept || !job.has_started_at()) continue;
    const auto source = client::GetJob(client, named->job, client::Detail::kBrief);
    if (source.ok() && (!source->has_ended_at() || ToMicros(source->ended_at()) > ToMicros(job.started_at())))
      submission.warnings.push_back(
          Format("job {} has run since job {} read its files, so the data {} may differ", source->id(),
                 job.id(), data.name()));
  }
}

std::string PackageNameOf(const std::string& requirement) {
  return ReplaceAll(
      ReplaceAll(Lower(requirement.substr(0, requirement.find_first_of("=<>!~[@; "))), "_", "-"), ".", "-");
}

void PinSoftware(const pb::Job& job, const pb::Payload& payload, const ParsedFlags& changes,
                 jobspec::Submission& submission) {
  pb::Pins& pins = *submission.payload.mutable_pins();
  pins.set_job(job.id());
  if (changes.Has("image")) {
    for (pb::RoleSpec& role : *submission.spec.mutable_roles()) role.clear_image_tree();
    return;
  }
  pins.set_image_digest(job.provenance().image_digest());
  // The digest is that of the image in which the first rank ran.
  std::set<std::string> images;
  for (const pb::RoleSpec& role : job.spec().roles()) images.insert(role.image());
  images.erase("");
  for (pb::RoleSpec& role : *submission.spec.mutable_roles()) {
    const std::string& image = role.image();
    if (images.size() != 1 || image.empty() || image.starts_with('/') || pins.image_digest().empty() ||
        image.find('@') != std::string::npos)
      continue;
    role.set_image(image.substr(0, image.find(':', image.rfind('/') + 1)) + "@" + pins.image_digest());
  }
  if (changes.Has("requirements") || submission.payload.requirements() != payload.requirements() ||
      (changes.Has("sync") && submission.payload.requirements().empty() &&
       !job.spec().requirements().empty()))
    return;
  // A rerun that never started has found no packages of its own.
  *pins.mutable_packages() =
      job.provenance().packages().empty() ? payload.pins().packages() : job.provenance().packages();
  // The command will make its changes again.
  if (!job.provenance().built_packages().empty())
    *pins.mutable_packages() = job.provenance().built_packages();
  auto& packages = *submission.spec.mutable_packages();
  for (const ParsedFlags::Given& flag : changes.given) {
    if (flag.name != "package") continue;
    const auto is_replaced = [&](const std::string& each) {
      return each != flag.value && PackageNameOf(each) == PackageNameOf(flag.value);
    };
    pins.mutable_packages()->erase(PackageNameOf(flag.value));
    packages.erase(std::remove_if(packages.begin(), packages.end(), is_replaced), packages.end());
    if (InstallerOf(submission.spec.requirements()) != Installer::kPip) continue;
    std::string kept;
    for (const std::string_view line : Split(submission.payload.requirements(), '\n')) {
      if (!line.empty() && !is_replaced(std::string(Trim(line)))) kept += std::string(line) + "\n";
    }
    if (!submission.spec.requirements().empty())
      submission.payload.set_requirements(kept + flag.value + "\n");
  }
}

}  // namespace

Result<jobspec::Submission> ReadRerun(client::Client& client, const std::string& name,
                                      const ParsedFlags& changes) {
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, name, client::Detail::kFull));
  MUSTER_ASSIGN(const pb::Payload payload, client::GetPayload(client, job.id()));
  if (changes.Has("sync") && !job.spec().modules().empty())
    return Invalid(Format("job {} runs a function, whose code only the SDK can pack", job.id()),
                   "submit it from Python again, or drop --sync");
  MUSTER_ASSIGN(const jobspec::Submitter submitter, ThisSubmitter(true));
  ParsedFlags given = changes;
  for (ParsedFlags::Given& flag : given.given) {
    // Today's code is that of the job's directory, wherever this command runs.
    if (flag.name == "sync" && flag.value == "." && !job.spec().dir().empty()) flag.value = job.spec().dir();
  }
  MUSTER_ASSIGN(jobspec::Submission submission,
                jobspec::ReadRerun(WithoutTiming(job), payload, given, submitter));
  submission.spec.clear_snapshot();
  if (!changes.Has("sync") && !changes.Has("no-sync"))
    MUSTER_TRY(TakeRecordedCode(client, job, payload, submission));
  PinSoftware(job, payload, changes, submission);
  CheckJobSources(client, job, submission);
  return submission;
}

}  // namespace muster::cli
