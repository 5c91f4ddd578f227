#include "nodeagent/links/unsent_files.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/trees/tree.h"

namespace muster::agent {
namespace {

uint64_t JobOf(std::string_view name) { return ParseDigits(name.substr(0, name.find('-'))).value_or(0); }

}  // namespace

UnsentFiles::UnsentFiles(net::EventLoop& loop, Link::Route route, std::string dir, Replicas& replicas)
    : loop_(loop),
      dir_(std::move(dir)),
      replicas_(replicas),
      link_(loop, std::move(route), "/agent/files",
            {.on_open = [this] { ListJobs(); },
             .on_message = [this](std::string_view bytes) { OnOrder(bytes); },
             .on_close = [](const Error&) {}}) {}

std::string UnsentFiles::PathFor(const Replica& replica) const {
  return Format("{}/{}@{}", dir_, KeyOf(replica.report().id()), replica.user());
}

Status UnsentFiles::Keep(const Replica& replica) {
  replica.dir().ReclaimUserDir();
  const std::string from = replica.dir().UserDir();
  const std::string to = PathFor(replica);
  MUSTER_TRY(MakeDirs(to));
  for (const auto below : {WorkspaceDir, CheckpointDir, OutputDir, HeldDir}) {
    if (rename(below(from).c_str(), below(to).c_str()) != 0 && errno != ENOENT) {
      return SystemError("cannot move files to " + to);
    }
  }
  if (struct stat owner{};
      lstat(from.c_str(), &owner) == 0 && lchown(to.c_str(), owner.st_uid, owner.st_gid) != 0) {
    return SystemError("cannot hand over " + to);
  }
  ListJobs();
  MUSTER_TRY(SyncDir(to));
  return SyncDir(dir_);
}

void UnsentFiles::ListJobs() {
  pb::UnsentFilesReply reply;
  for (const std::string& name : NamesIn(dir_)) {
    reply.add_jobs(JobOf(name));
    reply.add_dirs(Printable(Resolve(dir_, name)));
  }
  if (!reply.jobs().empty()) link_.Send(reply.SerializeAsString());
}

void UnsentFiles::OnOrder(std::string_view bytes) {
  pb::UnsentFilesOrder order;
  if (!order.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return link_.Break(Invalid("malformed order"));
  }
  link_.ResetBackOff();
  if (order.has_drop()) return Drop(order.drop());
  // On this thread, which is also the one that moves the files.
  worker_.Post([this, read = order.read(), file = std::make_shared<Result<Fd>>(OpenFile(order.read()))] {
    auto data = file->ok() ? ReadAt((*file)->get(), read.offset(), trees::kBlobBytes) : file->error();
    pb::UnsentFilesReply reply;
    reply.set_serial(read.serial());
    data.ok() ? reply.set_data(std::move(*data)) : reply.set_error(Printable(data.error().message));
    loop_.Post([this, message = reply.SerializeAsString()] { link_.Send(message); });
  });
}

// The agent may be root, so it gives out only what is below the user's directory and is that user's own.
Result<Fd> UnsentFiles::OpenFile(const pb::UnsentFilesOrder::Read& read) {
  const Error gone{ErrorCode::kNotFound, "it no longer has " + Quoted(read.path())};
  const std::string name = read.replica() + "@" + read.user();
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
      read.replica().find('@') != std::string::npos) {
    return gone;
  }
  const Replica* replica = replicas_.Find(read.replica());
  const auto dir = Open(
      replica != nullptr && replica->user() == read.user() ? replica->dir().UserDir() : Resolve(dir_, name),
      O_PATH | O_DIRECTORY);
  if (!dir.ok()) return gone;
  const auto file =
      OpenFrom(dir->get(), read.path(), O_PATH, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
  struct stat owner{};
  struct stat status{};
  if (fstat(dir->get(), &owner) != 0 || !file.ok() || fstat(file->get(), &status) != 0 ||
      !S_ISREG(status.st_mode) || status.st_uid != owner.st_uid) {
    return gone;
  }
  return Open(PathOfFd(file->get()), O_RDONLY | O_NONBLOCK);
}

void UnsentFiles::Drop(uint64_t job) {
  worker_.Post([this, job] {
    for (const std::string& name : NamesIn(dir_)) {
      const Status removed = JobOf(name) == job ? supervisor::RemoveUserTree(Resolve(dir_, name)) : Status();
      if (!removed.ok()) log::Warn("{}", removed.error().Line());
    }
  });
}

}  // namespace muster::agent
