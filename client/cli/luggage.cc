#include "client/cli/luggage.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "client/api/transfer.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/process.h"
#include "common/text.h"

namespace muster::cli {
namespace {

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
      "name them in .musterignore, or pass --no-sync");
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

Status SendSnapshot(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec) {
  if (const std::string venv = GetEnv("VIRTUAL_ENV");
      IsWithin(venv, spec.dir()) && spec.requirements().empty() && spec.roles(0).image().empty()) {
    Warn("the virtual environment " + Quoted(venv) +
         " does not travel; unless the nodes have it, pass --requirements");
  }
  trees::Source source(spec.dir());
  auto entries = source.List(trees::Source::Filter::kProject);
  if (!entries.ok()) {
    return Invalid("the snapshot: " + entries.error().message,
                   "name what need not travel in .musterignore, or pass --no-sync");
  }
  for (const pb::RoleSpec& role : spec.roles()) {
    if (IsWithin(role.image(), spec.dir())) entries->erase(role.image().substr(spec.dir().size() + 1));
  }
  if (trees::TotalBytes(*entries) > cluster.snapshot_limit_mib() << 20) {
    return TooLarge(spec.dir(), *entries, cluster.snapshot_limit_mib());
  }
  MUSTER_ASSIGN(*spec.mutable_snapshot(), SendTree(client, source, std::move(*entries), "the snapshot"));
  return {};
}

// One that is not here may be on the nodes.
Status SendImages(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec) {
  std::map<std::string, std::string> sent;
  for (pb::RoleSpec& role : *spec.mutable_roles()) {
    const std::string& path = role.image();
    if (!path.starts_with('/') || IsShared(cluster, path) || !Exists(path)) continue;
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

}  // namespace

Result<bool> SendLuggage(client::Client& client, pb::JobSpec& spec) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_TRY(SendImages(client, cluster, spec));
  if (spec.dir().empty() || spec.sync() == "never" ||
      (spec.sync() == "auto" && IsShared(cluster, spec.dir()))) {
    return true;
  }
  if (spec.sync() == "auto" && HoldsHome(spec.dir())) {
    LeaveHome(spec);
  } else {
    MUSTER_TRY(SendSnapshot(client, cluster, spec));
  }
  return false;
}

}  // namespace muster::cli
