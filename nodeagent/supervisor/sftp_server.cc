#include "nodeagent/supervisor/sftp_server.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <memory>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/contract/spawn.h"

namespace muster::supervisor {
namespace {

// The numbers are those of draft-ietf-secsh-filexfer-02. The extensions are described in OpenSSH's PROTOCOL.
enum PacketType : uint8_t {
  kInit = 1,
  kVersionReply,
  kOpenFile,
  kCloseHandle,
  kReadFile,
  kWriteFile,
  kLstat,
  kFstat,
  kSetStat,
  kFsetStat,
  kOpenDir,
  kReadDir,
  kRemoveFile,
  kMakeDir,
  kRemoveDir,
  kRealPath,
  kStat,
  kRename,
  kReadLink,
  kSymlink,
  kStatusReply = 101,
  kHandleReply,
  kDataReply,
  kNameReply,
  kAttributesReply,
  kExtended = 200,
  kExtendedReply,
};
enum SftpStatus : uint32_t {
  kFine,
  kEndOfFile,
  kNoSuchFile,
  kForbidden,
  kFailure,
  kBadMessage,
  kUnsupported = 8
};
enum AttributeFlag : uint32_t { kHasSize = 1, kHasOwner = 2, kHasMode = 4, kHasTimes = 8 };

constexpr uint32_t kLongestPacket = 256 << 10;
constexpr uint32_t kLongestData = kLongestPacket - 1024;
constexpr size_t kMaxHandles = 512;

// Takes the fields of a request, which are big-endian. Past the end they are 0 or empty.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  uint64_t Number(size_t size) {
    uint64_t number = 0;
    for (const unsigned char byte : Take(size)) number = number << 8 | byte;
    return number;
  }
  std::string_view Bytes() { return Take(Number(4)); }
  std::string Text() { return std::string(Bytes()); }
  [[nodiscard]] bool is_short() const { return is_short_; }

 private:
  std::string_view Take(size_t size) {
    is_short_ |= size > rest_.size();
    return is_short_ ? "" : std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  std::string_view rest_;
  bool is_short_ = false;
};

std::string BigEndian(uint64_t number, size_t size = 4) {
  std::string bytes(size, '\0');
  for (size_t at = size; at-- > 0; number >>= 8) bytes[at] = static_cast<char>(number);
  return bytes;
}

std::string Counted(std::string_view bytes) { return BigEndian(bytes.size()).append(bytes); }

struct Attributes {
  explicit Attributes(FieldReader& fields) : flags(fields.Number(4)) {
    if ((flags & kHasSize) != 0) size = static_cast<off_t>(fields.Number(8));
    if ((flags & kHasOwner) != 0) owner = {fields.Number(4), fields.Number(4)};
    if ((flags & kHasMode) != 0) mode = fields.Number(4) & 07777;
    for (timespec& time : times)
      time.tv_sec = (flags & kHasTimes) != 0 ? static_cast<time_t>(fields.Number(4)) : 0;
  }

  // To the open file `fd`, or to `path` if that is -1.
  [[nodiscard]] bool Apply(int fd, const char* path) const {
    return ((flags & kHasSize) == 0 || (fd < 0 ? truncate(path, size) : ftruncate(fd, size)) == 0) &&
           ((flags & kHasOwner) == 0 ||
            (fd < 0 ? chown(path, owner.first, owner.second) : fchown(fd, owner.first, owner.second)) == 0) &&
           ((flags & kHasMode) == 0 || (fd < 0 ? chmod(path, mode) : fchmod(fd, mode)) == 0) &&
           ((flags & kHasTimes) == 0 ||
            (fd < 0 ? utimensat(AT_FDCWD, path, times.data(), 0) : futimens(fd, times.data())) == 0);
  }
  [[nodiscard]] mode_t ModeOr(mode_t usual) const { return (flags & kHasMode) != 0 ? mode : usual; }

  uint32_t flags;
  off_t size = 0;
  std::pair<uid_t, gid_t> owner;
  mode_t mode = 0;
  std::array<timespec, 2> times{};
};

std::string AttributesOf(const struct stat& status) {
  return BigEndian(kHasSize | kHasOwner | kHasMode | kHasTimes) + BigEndian(status.st_size, 8) +
         BigEndian(status.st_uid) + BigEndian(status.st_gid) + BigEndian(status.st_mode) +
         BigEndian(status.st_atime) + BigEndian(status.st_mtime);
}

// As `ls -ln` shows it.
std::string LongName(const std::string& name, const struct stat& status) {
  std::string mode = S_ISDIR(status.st_mode)   ? "drwxrwxrwx"
                     : S_ISLNK(status.st_mode) ? "lrwxrwxrwx"
                                               : "-rwxrwxrwx";
  for (size_t bit = 0; bit < 9; ++bit) {
    if ((status.st_mode >> bit & 1) == 0) mode[9 - bit] = '-';
  }
  tm parts{};
  std::array<char, 32> date{};
  if (gmtime_r(&status.st_mtime, &parts) != nullptr)
    strftime(date.data(), date.size(), "%b %e %H:%M", &parts);
  return Format("{} {:4} {:<8} {:<8} {:8} {} {}", mode, status.st_nlink, status.st_uid, status.st_gid,
                status.st_size, date.data(), name);
}

struct SftpReply {
  PacketType type;
  std::string body;
};

SftpReply StatusReply(SftpStatus status, std::string_view text) {
  return {kStatusReply, BigEndian(status) + Counted(text) + Counted("")};
}

// A failure is that of errno.
SftpReply Outcome(bool has_succeeded) {
  if (has_succeeded) return StatusReply(kFine, "Success");
  const SftpStatus status = errno == ENOENT || errno == ENOTDIR                   ? kNoSuchFile
                            : errno == EACCES || errno == EPERM || errno == EROFS ? kForbidden
                                                                                  : kFailure;
  return StatusReply(status, std::strerror(errno));
}

SftpReply OneName(const std::filesystem::path& name, const std::error_code& failure) {
  errno = failure.value();
  return failure ? Outcome(false)
                 : SftpReply{kNameReply,
                             BigEndian(1) + Counted(name.string()) + Counted(name.string()) + BigEndian(0)};
}

// Its last part need not exist.
SftpReply RealPathOf(const std::string& path) {
  std::error_code failure;
  const auto real = std::filesystem::weakly_canonical(
      std::filesystem::absolute(path.empty() ? "." : path, failure), failure);
  return OneName(real, failure);
}

class SftpServer {
 public:
  SftpReply Answer(uint8_t type, FieldReader& fields) {
    const std::string name = fields.Text();
    const bool takes_handle = type == kCloseHandle || type == kReadFile || type == kWriteFile ||
                              type == kFstat || type == kFsetStat || type == kReadDir;
    if (fields.is_short() || name.find('\0') != std::string::npos)
      return StatusReply(kBadMessage, "Bad message");
    if (type == kExtended) return AnswerExtension(name, fields);
    if (!takes_handle) return AnswerAboutPath(type, name.c_str(), fields);
    const auto handle = handles_.find(name);
    if (handle == handles_.end()) return StatusReply(kFailure, "No such handle");
    if (type != kCloseHandle) return AnswerAboutHandle(type, handle->second, fields);
    // A file server may report a full disk only now.
    const int fd = handle->second.file.Release();
    handles_.erase(handle);
    return Outcome(fd < 0 || close(fd) == 0);
  }

 private:
  struct Handle {
    Fd file;
    std::unique_ptr<DIR, int (*)(DIR*)> dir = {nullptr, closedir};
  };

  static SftpReply FileSystemOf(const std::string& path) {
    struct statvfs disk{};
    if (statvfs(path.c_str(), &disk) != 0) return Outcome(false);
    SftpReply reply{kExtendedReply};
    for (const uint64_t number :
         {disk.f_bsize, disk.f_frsize, disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree,
          disk.f_favail, disk.f_fsid, disk.f_flag & (ST_RDONLY | ST_NOSUID), disk.f_namemax})
      reply.body += BigEndian(number, 8);
    return reply;
  }

  SftpReply Keep(Handle handle) {
    if (!handle.file.valid() && !handle.dir) return Outcome(false);
    if (handles_.size() >= kMaxHandles) return StatusReply(kFailure, "Too many open files");
    const std::string name = std::to_string(++last_handle_);
    handles_.emplace(name, std::move(handle));
    return {kHandleReply, Counted(name)};
  }

  SftpReply OpenFile(const char* path, FieldReader& fields) {
    const uint64_t wanted = fields.Number(4);
    int flags = (wanted & 3) == 3 ? O_RDWR : (wanted & 2) != 0 ? O_WRONLY : O_RDONLY;
    for (const auto& [bit, flag] : {std::pair(4U, O_APPEND), {8U, O_CREAT}, {16U, O_TRUNC}, {32U, O_EXCL}})
      flags |= (wanted & bit) != 0 ? flag : 0;
    return Keep({Fd(open(path, flags | O_NOCTTY | O_CLOEXEC, Attributes(fields).ModeOr(0666)))});
  }

  SftpReply AnswerAboutPath(uint8_t type, const char* path, FieldReader& fields) {
    struct stat status{};
    std::error_code failure;
    switch (type) {
      case kOpenFile:
        return OpenFile(path, fields);
      case kOpenDir:
        return Keep({.dir = {opendir(path), closedir}});
      case kStat:
      case kLstat:
        return (type == kStat ? stat(path, &status) : lstat(path, &status)) == 0
                   ? SftpReply{kAttributesReply, AttributesOf(status)}
                   : Outcome(false);
      case kSetStat:
        return Outcome(Attributes(fields).Apply(-1, path));
      case kRemoveFile:
        return Outcome(unlink(path) == 0);
      case kMakeDir:
        return Outcome(mkdir(path, Attributes(fields).ModeOr(0777)) == 0);
      case kRemoveDir:
        return Outcome(rmdir(path) == 0);
      case kRealPath:
        return RealPathOf(path);
      case kReadLink:
        return OneName(std::filesystem::read_symlink(path, failure), failure);
      // Clients follow OpenSSH, which takes the target first.
      case kSymlink:
        return Outcome(symlink(path, fields.Text().c_str()) == 0);
      case kRename: {
        const std::string target = fields.Text();
        return lstat(target.c_str(), &status) == 0 ? StatusReply(kFailure, "File exists")
                                                   : Outcome(rename(path, target.c_str()) == 0);
      }
      default:
        return StatusReply(kUnsupported, "Operation unsupported");
    }
  }

  static SftpReply ReadNames(DIR* dir) {
    constexpr uint32_t kNamesPerReply = 100;
    std::string names;
    uint32_t count = 0;
    for (const dirent* entry = nullptr;
         count < kNamesPerReply && dir != nullptr && (entry = readdir(dir)) != nullptr;) {
      struct stat status{};
      if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      names += Counted(entry->d_name) + Counted(LongName(entry->d_name, status)) + AttributesOf(status);
      ++count;
    }
    return count == 0 ? StatusReply(kEndOfFile, "End of file")
                      : SftpReply{kNameReply, BigEndian(count) + names};
  }

  static SftpReply AnswerAboutHandle(uint8_t type, const Handle& handle, FieldReader& fields) {
    const int fd = handle.dir ? dirfd(handle.dir.get()) : handle.file.get();
    if (type == kReadDir) return ReadNames(handle.dir.get());
    if (type == kFsetStat) return Outcome(Attributes(fields).Apply(fd, ""));
    if (struct stat status{}; type == kFstat)
      return fstat(fd, &status) == 0 ? SftpReply{kAttributesReply, AttributesOf(status)} : Outcome(false);
    const uint64_t offset = fields.Number(8);
    if (type == kWriteFile) {
      const std::string_view data = fields.Bytes();
      return fields.is_short() ? StatusReply(kBadMessage, "Bad message")
                               : Outcome(WriteAt(fd, offset, data).ok());
    }
    const auto data = ReadAt(fd, offset, std::min<uint64_t>(fields.Number(4), kLongestData));
    if (!data.ok()) return Outcome(false);
    return data->empty() ? StatusReply(kEndOfFile, "End of file") : SftpReply{kDataReply, Counted(*data)};
  }

  SftpReply AnswerExtension(const std::string& name, FieldReader& fields) {
    if (name == "limits@openssh.com")
      return {kExtendedReply, BigEndian(kLongestPacket, 8) + BigEndian(kLongestData, 8) +
                                  BigEndian(kLongestData, 8) + BigEndian(kMaxHandles, 8)};
    const std::string first = fields.Text();
    if (name == "posix-rename@openssh.com") return Outcome(rename(first.c_str(), fields.Text().c_str()) == 0);
    if (name == "statvfs@openssh.com") return FileSystemOf(first);
    if (name == "hardlink@openssh.com") return Outcome(link(first.c_str(), fields.Text().c_str()) == 0);
    if (name == "expand-path@openssh.com")
      return RealPathOf(first == "~" || first.starts_with("~/") ? GetEnv("HOME") + first.substr(1) : first);
    if (name == "fsync@openssh.com" && handles_.contains(first))
      return Outcome(fsync(handles_.at(first).file.get()) == 0);
    return StatusReply(kUnsupported, "Operation unsupported");
  }

  std::map<std::string, Handle> handles_;
  uint64_t last_handle_ = 0;
};

}  // namespace

std::vector<std::string> SftpCommand(const pb::ExecEnvironment& exec_env) {
  return {"/proc/self/exe", std::string(kSftpFlag), std::to_string(exec_env.container_pid()),
          exec_env.work_dir()};
}

Status ServeSftp(const std::string& container_pid, const std::string& work_dir) {
  if (const auto pid = static_cast<uint32_t>(ParseDigits(container_pid).value_or(0)); pid != 0)
    MUSTER_TRY(EnterContainer(pid));
  if (chdir(work_dir.c_str()) != 0) return SystemError("cannot enter " + Quoted(work_dir));
  FixMallocThresholds();
  SftpServer server;
  std::string packet(kLongestPacket, '\0');
  while (std::fread(packet.data(), 4, 1, stdin) == 1) {
    const size_t size = FieldReader(packet).Number(4);
    if (size > kLongestPacket || std::fread(packet.data(), size, 1, stdin) != 1)
      return Invalid("the SFTP client has sent a malformed packet");
    FieldReader fields(std::string_view(packet).substr(0, size));
    const auto type = static_cast<uint8_t>(fields.Number(1));
    // In place of a request's number, the first packets have the version.
    const uint64_t request = fields.Number(4);
    SftpReply reply = type == kInit ? SftpReply{kVersionReply, ""} : server.Answer(type, fields);
    for (const std::string_view extension :
         {"posix-rename", "hardlink", "fsync", "limits", "expand-path", "statvfs"}) {
      if (type == kInit)
        reply.body +=
            Counted(Format("{}@openssh.com", extension)) + Counted(extension == "statvfs" ? "2" : "1");
    }
    MUSTER_TRY(WriteAll(STDOUT_FILENO, BigEndian(reply.body.size() + 5) + BigEndian(reply.type, 1) +
                                           BigEndian(type == kInit ? 3 : request)));
    MUSTER_TRY(WriteAll(STDOUT_FILENO, reply.body));
  }
  return {};
}

}  // namespace muster::supervisor
