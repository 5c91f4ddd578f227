#include "client/host/programs.h"

#include <unistd.h>

#include <array>

#include "common/os/process.h"
#include "jobspec/model/runtimes.h"

namespace muster::host {
namespace {

constexpr size_t kMaxProgramBytes = size_t{2} << 30;
// The command comes last, so that a copy that is cut short shows the old version.
constexpr std::array kPrograms = {"muster-supervisor", "muster-agent",   "muster-scheduler",
                                  "muster-ssh",        "muster-reducer", "muster"};
constexpr const char* kLocalLib = "/usr/local/lib/muster";

Result<std::string> OwnProgramsDir() {
  MUSTER_ASSIGN(const std::string self, SiblingProgram("muster"));
  return DirName(self);
}

// In a folder of their own, so that they hide no real Slurm unasked.
Status LinkSlurmCommands() {
  const std::string dir = Resolve(kLocalLib, "slurm");
  MUSTER_TRY(MakeDirs(dir, 0755));
  for (const std::string_view name : jobspec::kSlurmCommands) {
    if (symlink("../../../bin/muster", Resolve(dir, name).c_str()) != 0 && errno != EEXIST) {
      return SystemError("cannot make links in " + dir);
    }
  }
  return {};
}

}  // namespace

bool HasPackage() {
  return Exists("/lib/systemd/system/muster-jobs.service") && Exists(Resolve(kPackageBin, "muster"));
}

Status CheckPrograms() {
  MUSTER_ASSIGN(const std::string own, OwnProgramsDir());
  if (!HasPackage() || own == kPackageBin) return {};
  return Error{ErrorCode::kConflict,
               "this host has Muster's package, and this program in " + own + " is not from it",
               "run /usr/bin/muster, and upgrade by installing a newer package"};
}

Result<Programs> InstallPrograms() {
  MUSTER_ASSIGN(const std::string own, OwnProgramsDir());
  if (own == kPackageBin || own == kLocalBin) return Programs{own};
  Programs programs{kLocalBin};
  MUSTER_TRY(MakeDirs(kLocalBin, 0755));
  for (const char* name : kPrograms) {
    if (!Exists(Resolve(own, name))) continue;
    MUSTER_ASSIGN(const std::string bytes, ReadFile(Resolve(own, name), kMaxProgramBytes));
    const auto present = ReadFile(Resolve(kLocalBin, name), kMaxProgramBytes);
    if (present.ok() && *present == bytes) continue;
    // By a rename, so that what runs keeps its old file.
    MUSTER_TRY(ReplaceFile(Resolve(kLocalBin, name), bytes, 0755));
    programs.changed = true;
  }
  MUSTER_TRY(LinkSlurmCommands());
  return programs;
}

Status RemovePrograms() {
  for (const char* name : kPrograms) MUSTER_TRY(RemoveTree(Resolve(kLocalBin, name)));
  return RemoveTree(kLocalLib);
}

}  // namespace muster::host
