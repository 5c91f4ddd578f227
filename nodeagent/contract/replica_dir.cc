#include "nodeagent/contract/replica_dir.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "common/base/format.h"
#include "common/os/checksum.h"
#include "common/os/process.h"

namespace muster::supervisor {
namespace {

constexpr uint32_t kFirstTwoPartFormat = 3;
constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr size_t kStatusBytesPerProcess = 4 * kMaxErrorWidth + 128;

struct StatusHeader {
  uint32_t size;
  uint32_t checksum;
};

size_t StatusBytes(const pb::SupervisorPlan& plan, size_t more_entries) {
  return (plan.prepare().procs() + 5 + more_entries) * kStatusBytesPerProcess + kMaxErrorOutputBytes +
         (plan.prepare().reports_profiles() ? kMaxProfileBytes : 0);
}

// A repeated order replaces the file while the supervisor may be reading it.
Status WriteInPlaceOf(const std::string& path, const std::string& bytes) {
  MUSTER_TRY(WriteFile(path + ".new", bytes));
  return rename((path + ".new").c_str(), path.c_str()) == 0 ? Status() : SystemError("cannot write " + path);
}

// Returns the part of the plan that holds the user's text and credentials, and leaves the rest in `plan`.
pb::SupervisorPlan TakeCredentials(pb::SupervisorPlan& plan) {
  pb::SupervisorPlan taken;
  pb::Prepare& from = *plan.mutable_prepare();
  pb::Prepare& to = *taken.mutable_prepare();
  to.mutable_payload()->Swap(from.mutable_payload());
  to.mutable_env()->swap(*from.mutable_env());
  to.mutable_setup_env()->swap(*from.mutable_setup_env());
  to.mutable_secrets()->swap(*from.mutable_secrets());
  to.mutable_command()->Swap(from.mutable_command());
  to.mutable_token()->swap(*from.mutable_token());
  to.mutable_role_setup()->swap(*from.mutable_role_setup());

  // An agent must still be able to tell that the replica has a stager.
  to.set_setup(from.setup());
  if (!from.setup().empty()) from.set_setup(":");

  return taken;
}

pb::Start TakeCredentials(pb::Start& start) {
  pb::Start taken = std::exchange(start, {});
  start.mutable_id()->Swap(taken.mutable_id());
  start.mutable_watched()->Swap(taken.mutable_watched());
  if (taken.has_job()) start.mutable_job()->Swap(taken.mutable_job());
  return taken;
}

template <typename Message>
std::string EncodeInTwoParts(Message message) {
  const Message credentials = TakeCredentials(message);
  return message.SerializeAsString() + credentials.SerializeAsString();
}

template <typename Message>
void KeepFirstPart(const std::string& path, Message message) {
  TakeCredentials(message);
  std::ignore = truncate(path.c_str(), static_cast<off_t>(message.ByteSizeLong()));
}

template <typename Message>
Result<Message> ReadMessage(const std::string& path) {
  MUSTER_ASSIGN(const std::string bytes, ReadFile(path, kMaxFileBytes));
  Message message;
  if (bytes.empty() || !message.ParseFromString(bytes)) {
    return Error{ErrorCode::kFailed, path + " is damaged"};
  }
  return message;
}

}  // namespace

Status RemoveUserTree(const std::string& path) {
  constexpr Millis kPatience = std::chrono::minutes(10);
  Status removed = RemoveTree(path);
  if (removed.ok() || geteuid() == 0) return removed;
  const auto unshare = FindProgram("unshare", kDefaultPath, "/");
  if (!unshare.ok()) return removed;
  MUSTER_ASSIGN(const pid_t pid,
                SpawnDetached({*unshare, "--map-auto", "--map-root-user", "rm", "-rf", "--", path},
                              {-1, -1, -1}, false));
  if (const auto process = ProcessHandle::Open(pid); process.ok()) (void)process->AwaitExit(kPatience);
  return RemoveTree(path);
}

std::string KeyOf(const pb::ReplicaId& id) {
  return Format("{}-{}-{}-{}", id.job(), id.attempt(), BaseName(id.attempt_uid()), id.position());
}

ReplicaDir RecordsDir(const ReplicaDir& dir, const pb::ReplicaId& id) {
  return ReplicaDir(Resolve(DirName(dir.path()), KeyOf(id) + ".ended"));
}

std::string ReplicaDir::SpoolPath(uint32_t step, uint32_t rank) const {
  return Format("{}/log-{}-{}", path_, step, rank);
}

Status ReplicaDir::Create(const pb::SupervisorPlan& plan) const {
  MUSTER_TRY(MakeDirs(path_));
  if (plan.switch_user() && chmod(path_.c_str(), 0711) != 0) return SystemError("cannot open up " + path_);
  MUSTER_TRY(WriteFile(path_ + "/status", std::string(StatusBytes(plan, 0), '\0')));
  // A spare's supervisor may be reading the last one.
  return Exists(path_ + "/plan") ? WritePlan(plan) : WriteFile(path_ + "/plan", EncodeInTwoParts(plan));
}

Status ReplicaDir::WritePlan(const pb::SupervisorPlan& plan) const {
  return WriteInPlaceOf(path_ + "/plan", EncodeInTwoParts(plan));
}

// A crash may leave the replica in both directories, but never in neither.
Status ReplicaDir::MoveRecordsTo(const ReplicaDir& other) const {
  MUSTER_ASSIGN(std::vector<std::string> names, ListDir(path_));
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with("log-") && !name.starts_with("sta") && name != "steps" && name != "tap.sock";
  });
  MUSTER_TRY(MakeDirs(other.path()));
  names.emplace_back("plan");
  for (const std::string& name : names) {
    if (link(Resolve(path_, name).c_str(), Resolve(other.path(), name).c_str()) == 0) continue;
    const Error error = SystemError("cannot write to " + other.path());
    (void)RemoveTree(other.path());
    return error;
  }
  Disown();
  for (const std::string& name : names) unlink(Resolve(path_, name).c_str());
  return {};
}

Result<pb::SupervisorPlan> ReplicaDir::ReadPlan() const {
  MUSTER_ASSIGN(pb::SupervisorPlan plan, ReadMessage<pb::SupervisorPlan>(path_ + "/plan"));
  if (plan.format_version() <= kDirFormatVersion) return plan;
  return Error{ErrorCode::kConflict,
               Format("{} has format {}, and this release reads format {}", path_, plan.format_version(),
                      kDirFormatVersion),
               "run the release that wrote it, or a newer one"};
}

Status ReplicaDir::WriteStart(const pb::Start& start) const {
  return WriteInPlaceOf(path_ + "/start", EncodeInTwoParts(start));
}

void ReplicaDir::DropCredentials() const {
  auto plan = ReadPlan();
  if (!plan.ok() || plan->format_version() < kFirstTwoPartFormat) return;
  KeepFirstPart(path_ + "/plan", std::move(*plan));
  if (auto start = ReadStart(); start.ok()) KeepFirstPart(path_ + "/start", std::move(*start));
}

Status ReplicaDir::WriteSteps(pb::Steps steps) const {
  Status status;
  for (pb::Steps::Wanted& wanted : *steps.mutable_wanted()) {
    if (!wanted.has_start()) continue;
    // Without the file, the supervisor reports that step's failure.
    if (Status written =
            WriteInPlaceOf(Format("{}/start-{}", path_, wanted.number()), wanted.start().SerializeAsString());
        !written.ok())
      status = written;
    wanted.clear_start();
  }
  MUSTER_TRY(WriteInPlaceOf(path_ + "/steps", steps.SerializeAsString()));
  return status;
}

Result<pb::Steps> ReplicaDir::ReadSteps() const { return ReadMessage<pb::Steps>(path_ + "/steps"); }

Result<pb::Start> ReplicaDir::TakeStart(uint32_t step) const {
  const std::string path = Format("{}/start-{}", path_, step);
  auto start = ReadMessage<pb::Start>(path);
  unlink(path.c_str());
  return start;
}

Status ReplicaDir::ReserveStatus(const pb::SupervisorPlan& plan, size_t entries) const {
  MUSTER_ASSIGN(const Fd file, Open(path_ + "/status", O_RDWR));
  errno = posix_fallocate(file.get(), 0, static_cast<off_t>(StatusBytes(plan, entries)));
  return errno == 0 ? Status() : SystemError("cannot make room for its status");
}

Result<pb::Start> ReplicaDir::ReadStart() const { return ReadMessage<pb::Start>(path_ + "/start"); }

bool ReplicaDir::HasStart() const { return Exists(path_ + "/start"); }

Status ReplicaDir::WriteStatus(const pb::ReplicaStatus& status) const {
  const std::string message = status.SerializeAsString();
  const StatusHeader header{static_cast<uint32_t>(message.size()), Checksum(message)};
  MUSTER_ASSIGN(const Fd file, Open(path_ + "/status", O_WRONLY));
  return WriteAll(file.get(), std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + message);
}

Result<pb::ReplicaStatus> ReplicaDir::ReadStatus() const {
  MUSTER_ASSIGN(const Fd file, Open(path_ + "/status", O_RDONLY));
  MUSTER_ASSIGN(const std::string front, ReadAt(file.get(), 0, sizeof(StatusHeader)));
  StatusHeader header{};
  if (front.size() == sizeof(header)) std::memcpy(&header, front.data(), sizeof(header));
  pb::ReplicaStatus status;
  if (header.size > 0 && header.size <= kMaxFileBytes) {
    MUSTER_ASSIGN(const std::string message, ReadAt(file.get(), sizeof(header), header.size));
    if (Checksum(message) == header.checksum && status.ParseFromString(message)) return status;
  }
  return Error{ErrorCode::kFailed, path_ + " has no whole status"};
}

bool ReplicaDir::MoveUserDirTo(const std::string& path) const {
  if (renameat2(AT_FDCWD, UserDir().c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) != 0) return false;
  if (symlink(path.c_str(), UserDir().c_str()) == 0) return true;
  rename(path.c_str(), UserDir().c_str());
  return false;
}

void ReplicaDir::ReclaimUserDir() const {
  std::error_code is_no_link;
  const std::string lent = std::filesystem::read_symlink(UserDir(), is_no_link);
  if (!is_no_link && unlink(UserDir().c_str()) == 0) rename(lent.c_str(), UserDir().c_str());
}

Status ReplicaDir::Sync() const {
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(path_));
  // In this order the status, which comes last, vouches for the spools.
  for (const std::string& name : names) {
    if (!name.starts_with("log-") && name != "plan" && name != "status") continue;
    MUSTER_ASSIGN(const Fd file, Open(Resolve(path_, name), O_RDONLY));
    if (fdatasync(file.get()) != 0) return SystemError("cannot sync " + path_);
  }
  MUSTER_TRY(SyncDir(path_));
  return SyncDir(DirName(path_));
}

void ReplicaDir::Disown() const {
  // A directory with a start and no plan is damaged.
  for (const char* name : {"/start", "/plan"}) unlink((path_ + name).c_str());
}

bool ReplicaDir::IsDisowned() const { return !Exists(path_ + "/plan"); }

}  // namespace muster::supervisor
