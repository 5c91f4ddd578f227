#include "nodeagent/supervisor/script_dir.h"

#include <filesystem>

#include "common/base/format.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/beside_script.h"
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

// Replaces what an earlier attempt has left in `target`. A path that fails keeps back no other.
Status CopyAll(const std::vector<std::string>& paths, const fs::path& target) {
  Status all = MakeDirs(target);
  for (const fs::path path : paths) {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(path, error);
    const fs::path copy = target / path.filename();
    Status copied;
    if (fs::is_directory(status)) {
      auto inside = ListDir(path);
      for (size_t at = 0; inside.ok() && at < inside->size(); ++at) (*inside)[at] = path / (*inside)[at];
      copied = inside.ok() ? CopyAll(*inside, copy) : inside.error();
    } else if (fs::is_regular_file(status) || fs::is_symlink(status)) {
      fs::remove(copy, error);
      fs::copy(path, copy, fs::copy_options::copy_symlinks, error);
    }
    if (error) copied = Error{ErrorCode::kFailed, error.message()}.At(path.filename().string());
    if (all.ok()) all = copied;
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
  const std::string name = std::string(kBesideScriptDir) + (position == 0 ? "" : Format("-{}", position));
  const Status copied = RunIn({.rights = job_user.rights()}, [&] {
    return CopyAll(PathsBesideScript(dir, prepare), Resolve(OutputDir(FilesDir(dir, prepare)), name));
  });
  return copied.ok()
             ? Format("what it wrote beside the copy of its script is among its outputs, in {}/", name)
             : "not all that it wrote beside the copy of its script is kept: " + copied.error().Line();
}

}  // namespace muster::supervisor
