#include "nodeagent/supervisor/script_dir.h"

#include <filesystem>

#include "common/base/format.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> PathsBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare) {
  const std::string script = Resolve(dir.path(), prepare.script_path());
  const auto names = ListDir(DirName(script));
  std::vector<std::string> paths;
  for (const std::string& name : names.ok() ? *names : std::vector<std::string>()) {
    if (name != BaseName(script) && name != "__pycache__") paths.push_back(Resolve(DirName(script), name));
  }
  return paths;
}

// One path that fails keeps back no other.
Status CopyAll(const std::vector<std::string>& paths, const fs::path& target) {
  constexpr auto kOptions =
      fs::copy_options::recursive | fs::copy_options::copy_symlinks | fs::copy_options::overwrite_existing;
  Status all = MakeDirs(target);
  for (const std::string& path : paths) {
    std::error_code error;
    fs::copy(path, target / BaseName(path), kOptions, error);
    if (error && all.ok()) all = Error{ErrorCode::kFailed, error.message()}.At(BaseName(path));
  }
  return all;
}

}  // namespace

bool HasFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const JobUser& job_user) {
  bool has_any = false;
  if (prepare.script_path().empty()) return false;
  (void)job_user.AsUser([&] {
    has_any = !PathsBesideScript(dir, prepare).empty();
    return Status();
  });
  return has_any;
}

std::string KeepFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare,
                                  const JobUser& job_user) {
  // On a shared path, all replicas have one output directory.
  const uint32_t position = prepare.id().position();
  const std::string name = position == 0 ? "beside-script" : Format("beside-script-{}", position);
  const Status copied = RunIn({.rights = job_user.rights()}, [&] {
    return CopyAll(PathsBesideScript(dir, prepare), Resolve(OutputDir(FilesDir(dir, prepare)), name));
  });
  return copied.ok()
             ? Format("what it wrote beside the copy of its script is among its outputs, in {}/", name)
             : "not all that it wrote beside the copy of its script is kept: " + copied.error().Line();
}

}  // namespace muster::supervisor
