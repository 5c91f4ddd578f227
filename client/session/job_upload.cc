#include "client/session/job_upload.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "apiclient/transfer.h"
#include "client/requests/jobs.h"
#include "client/session/code_record.h"
#include "client/session/data_upload.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "filetree/trees/links.h"
#include "filetree/trees/project.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxNamedLinks = 20;

bool IsShared(const pb::Cluster& cluster, const std::string& path) {
  return std::ranges::any_of(cluster.shared_paths(),
                             [&](const std::string& dir) { return IsWithin(path, dir); });
}

bool HoldsHome(const std::string& dir) {
  const auto holds = [&](const std::string& home) {
    std::error_code ignored;
    return home.starts_with('/') && IsWithin(std::filesystem::weakly_canonical(home, ignored).string(), dir);
  };
  return dir == "/" || holds(GetEnv("HOME")) || holds(LookUpAccount(geteuid()).home);
}

std::string NameBiggest(std::vector<std::pair<uint64_t, std::string>> sizes, size_t count) {
  std::ranges::sort(sizes, std::greater());
  sizes.resize(std::min(sizes.size(), count));
  std::vector<std::string> names;
  names.reserve(sizes.size());
  for (const auto& [bytes, name] : sizes) names.push_back(Format("{} ({})", name, FormatBytes(bytes)));
  return Join(names, ", ");
}

Error TooLarge(const std::string& dir, const trees::Entries& entries, uint64_t limit_mib) {
  std::vector<std::pair<uint64_t, std::string>> files;
  std::map<std::string, uint64_t> by_top;
  for (const auto& [path, entry] : entries) {
    if (entry.size() == 0) continue;
    files.emplace_back(entry.size(), path);
    if (const size_t slash = path.find('/'); slash != std::string::npos) {
      by_top[path.substr(0, slash + 1)] += entry.size();
    }
  }
  std::vector<std::pair<uint64_t, std::string>> dirs;
  dirs.reserve(by_top.size());
  for (const auto& [name, bytes] : by_top) dirs.emplace_back(bytes, name);
  return Invalid(
      Format("the snapshot of {} would be {}, over the limit of {}; the biggest files are {}{}", dir,
             FormatBytes(trees::TotalBytes(entries)), FormatMebibytes(limit_mib), NameBiggest(files, 5),
             dirs.empty() ? "" : "; the biggest directories, " + NameBiggest(dirs, 3)),
      "pass data as --data, name the rest in .musterignore, or pass --no-sync");
}

Result<std::string> SendTree(client::Client& client, trees::Source& source, trees::Entries entries,
                             const std::string& what) {
  source.Hash(entries, ProgressLine("reading " + what).meter());
  if (!source.unreadable().empty()) {
    return Invalid(source.unreadable().front().message, "make it readable, or name it in .musterignore");
  }
  auto tree = client::Upload(client, source, entries, ProgressLine("sending " + what).meter());
  return tree.ok() ? tree : tree.error().At(what);
}

std::string_view ExplainDangling(trees::DanglingLink::Cause cause) {
  using enum trees::DanglingLink::Cause;
  switch (cause) {
    case kOutside:
      return "leads out of the snapshot, so it works only on nodes that have its target; copy the target "
             "into the directory, or move it to a shared path";
    case kRelative:
      return "leaves the snapshot by a relative path; link to the target's absolute path, or copy the target "
             "into the directory";
    case kLeftOut:
      return "leads to something that the snapshot leaves out; bring that back with a '!' line in "
             ".musterignore, or name the link there";
    case kNowhere:
      break;
  }
  return "leads nowhere; mend the link, or name it in .musterignore";
}

void WarnOfDanglingLinks(const pb::Cluster& cluster, const std::string& dir, const trees::Entries& entries) {
  const auto links =
      trees::FindDanglingLinks(dir, entries, {cluster.shared_paths().begin(), cluster.shared_paths().end()});
  for (const auto& link : std::span(links).first(std::min(links.size(), kMaxNamedLinks))) {
    Warn(Format("the link {} -> {} {}", Quoted(link.path), Quoted(entries.at(link.path).target()),
                ExplainDangling(link.cause)));
  }
  if (links.size() > kMaxNamedLinks) {
    Warn(Count(links.size() - kMaxNamedLinks, "more link") + " of the snapshot may dangle on the nodes");
  }
}

// The snapshot of the job that this command runs in, if that is of the same directory. With that job's
// changes, which a job that it submits inherits, it is all of the directory.
std::optional<std::string> SnapshotOfParent(client::Client& client, const pb::JobSpec& spec) {
  const std::string id = GetEnv("MUSTER_JOB_ID");
  const auto parent = id.empty() ? Error{} : client::GetJob(client, Printable(id), client::Detail::kBrief);
  if (!parent.ok() || parent->spec().snapshot().empty() || parent->spec().dir() != spec.dir())
    return std::nullopt;
  return parent->spec().snapshot();
}

Status SendSnapshot(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec) {
  if (const std::string venv = GetEnv("VIRTUAL_ENV");
      IsWithin(venv, spec.dir()) && spec.requirements().empty() && spec.roles(0).image().empty()) {
    Warn("the virtual environment " + Quoted(venv) +
         " does not travel; unless the nodes have it, pass --requirements");
  }
  trees::Source source(spec.dir());
  std::vector<std::string> without = {client.endpoint().local_dir};
  for (const pb::DataSource& data : spec.data()) {
    // A link on the way to it leads out of the directory, and gives way to a directory.
    std::error_code is_missing;
    for (std::string path = data.source(); path != spec.dir() && IsWithin(path, spec.dir());
         path = DirName(path)) {
      if (path == data.source() || std::filesystem::is_symlink(path, is_missing)) without.push_back(path);
    }
  }
  auto project = trees::ListProject(source, without);
  if (!project.ok()) {
    return Invalid("the snapshot: " + project.error().message,
                   "name what need not travel in .musterignore, or pass --no-sync");
  }
  if (project->git_failure) {
    Warn(
        Format("the snapshot may lack files that git tracks but ignores ({}); make `git ls-files` work "
               "there, or name them with '!' in .musterignore",
               project->git_failure->message));
  }
  trees::Entries& entries = project->entries;
  for (const pb::RoleSpec& role : spec.roles()) {
    if (IsWithin(role.image(), spec.dir())) entries.erase(role.image().substr(spec.dir().size() + 1));
  }
  if (trees::TotalBytes(entries) > cluster.snapshot_limit_mib() << 20) {
    spec.set_snapshot(SnapshotOfParent(client, spec).value_or(""));
    return spec.snapshot().empty() ? TooLarge(spec.dir(), entries, cluster.snapshot_limit_mib()) : Status();
  }
  // A link into data that stays in its place works.
  pb::Cluster with_data = cluster;
  for (const pb::DataSource& data : spec.data()) {
    if (data.source().starts_with('/')) with_data.add_shared_paths(data.source());
  }
  WarnOfDanglingLinks(with_data, spec.dir(), entries);
  MUSTER_ASSIGN(*spec.mutable_snapshot(), SendTree(client, source, std::move(entries), "the snapshot"));
  return {};
}

// One that is not here may be on the nodes.
Status SendImages(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec) {
  std::map<std::string, std::string> sent;
  for (pb::RoleSpec& role : *spec.mutable_roles()) {
    const std::string& path = role.image();
    if (!role.image_tree().empty() || !path.starts_with('/') || IsShared(cluster, path) || !Exists(path))
      continue;
    if (!sent.contains(path)) {
      trees::Source source(DirName(path));
      MUSTER_ASSIGN(trees::Entries entries, source.ListFile(BaseName(path)));
      MUSTER_ASSIGN(sent[path], SendTree(client, source, std::move(entries), "the image"));
    }
    role.set_image_tree(sent[path]);
  }
  return {};
}

void LeaveHome(pb::JobSpec& spec) {
  Note("a home directory is not sent unasked, so the job runs in your home on each node; --sync sends it");
  for (pb::RoleSpec& role : *spec.mutable_roles()) {
    if (role.chdir() == spec.dir()) role.clear_chdir();
  }
  spec.clear_dir();
}

// Returns whether the job runs in place.
Result<bool> SendDirectory(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec,
                           pb::Payload& payload) {
  if (spec.sync() == "never" || (spec.sync() == "auto" && IsShared(cluster, spec.dir()))) {
    // Trials start too long after the submission for the record to tell what they ran.
    if (IsShared(cluster, spec.dir()) && !HoldsHome(spec.dir()) && !spec.has_tune() && !spec.alloc())
      RecordCode(client.endpoint(), spec, payload);
    return true;
  }
  if (spec.sync() == "auto" && HoldsHome(spec.dir())) {
    LeaveHome(spec);
  } else {
    MUSTER_TRY(SendSnapshot(client, cluster, spec));
  }
  return false;
}

}  // namespace

Result<bool> UploadJobFiles(client::Client& client, pb::JobSpec& spec, pb::Payload& payload) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_TRY(SendImages(client, cluster, spec));
  MUSTER_TRY(UploadData(client, cluster, spec));
  // A rerun has its snapshot already.
  if (!spec.snapshot().empty()) return false;
  if (spec.dir().empty()) return true;
  const auto head = trees::AskForHead(spec.dir());
  auto runs_in_place = SendDirectory(client, cluster, spec, payload);
  RecordGitState(head(), payload);
  return runs_in_place;
}

}  // namespace muster::cli
