#include "common/os/files.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster {
namespace {

Error FromCode(std::string_view what, const std::error_code& code) {
  errno = code.value();
  return SystemError(what);
}

Result<Fd> Create(const std::string& path, std::string_view bytes, mode_t mode) {
  MUSTER_ASSIGN(Fd file, Open(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  if (const Status written = WriteAll(file.get(), bytes); !written.ok()) return written.error().At(path);
  return file;
}

void MakeDirsWritable(const std::string& root) {
  namespace fs = std::filesystem;
  std::error_code code;
  const auto open_up = [&](const fs::path& path) {
    if (fs::is_directory(fs::symlink_status(path, code))) {
      fs::permissions(path, fs::perms::owner_all, fs::perm_options::add, code);
    }
  };
  open_up(root);
  for (fs::recursive_directory_iterator entry(root, code); entry != fs::end(entry); entry.increment(code)) {
    open_up(entry->path());
  }
}

}  // namespace

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    Close();
    fd_ = other.Release();
  }
  return *this;
}

void Fd::Close() {
  if (valid()) close(Release());
}

Result<Fd> Open(const std::string& path, int flags, mode_t mode) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (fd < 0) return SystemError("cannot open " + path);
  return Fd(fd);
}

Result<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written < 0) return SystemError("cannot write");
    bytes.remove_prefix(static_cast<size_t>(written));
  }
  return {};
}

Status WriteAt(int fd, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (written < 0) return SystemError("cannot write");
    bytes.remove_prefix(static_cast<size_t>(written));
    offset += static_cast<uint64_t>(written);
  }
  return {};
}

Result<std::string> ReadAt(int fd, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  size_t done = 0;
  while (done < size) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(fd, &bytes[done], size - done, static_cast<off_t>(offset + done)));
    if (got < 0) return SystemError("cannot read");
    if (got == 0) break;
    done += static_cast<size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

Result<std::string> ReadAll(int fd, size_t limit) {
  std::string bytes;
  std::array<char, 65536> buffer;
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()))) {
    if (got < 0) return SystemError("cannot read");
    bytes.append(buffer.data(), static_cast<size_t>(got));
    if (bytes.size() > limit) {
      return Error{ErrorCode::kTooLarge, Format("larger than the limit of {} KiB", limit / 1024)};
    }
  }
  return bytes;
}

Result<uint64_t> FileSize(int fd) {
  struct stat info{};
  if (fstat(fd, &info) != 0) return SystemError("cannot examine a file");
  return static_cast<uint64_t>(info.st_size);
}

Result<std::string> ReadFile(const std::string& path, size_t limit) {
  MUSTER_ASSIGN(const Fd file, Open(path, O_RDONLY));
  auto bytes = ReadAll(file.get(), limit);
  if (!bytes.ok()) return bytes.error().At(path);
  return bytes;
}

Status WriteFile(const std::string& path, std::string_view bytes, mode_t mode) {
  MUSTER_TRY(Create(path, bytes, mode));
  return {};
}

Status ReplaceFile(const std::string& path, std::string_view bytes, mode_t mode) {
  const std::string draft = Format("{}.{}.new", path, getpid());
  const auto file = Create(draft, bytes, mode);
  if (!file.ok() || fsync(file->get()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    const Error error = file.ok() ? SystemError("cannot write " + path) : file.error();
    unlink(draft.c_str());
    return error;
  }
  return SyncDir(DirName(path));
}

bool Exists(const std::string& path) { return faccessat(AT_FDCWD, path.c_str(), F_OK, AT_EACCESS) == 0; }

bool IsDirectory(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode);
}

Status MakeDirs(const std::string& path, mode_t mode) {
  // Looking first is cheaper than a mkdir that fails, which locks the parent.
  if (IsDirectory(path)) return {};
  if (const std::string parent = DirName(path); parent != path) MUSTER_TRY(MakeDirs(parent, mode));
  if (mkdir(path.c_str(), mode) == 0 || (errno == EEXIST && IsDirectory(path))) return {};
  return SystemError("cannot make the directory " + path);
}

Status SyncDir(const std::string& path) {
  MUSTER_ASSIGN(const Fd dir, Open(path, O_RDONLY | O_DIRECTORY));
  if (fsync(dir.get()) != 0) return SystemError("cannot sync " + path);
  return {};
}

Status SyncFileSystem(const std::string& path) {
  MUSTER_ASSIGN(const Fd dir, Open(path, O_RDONLY | O_DIRECTORY));
  return syncfs(dir.get()) == 0 ? Status() : SystemError("cannot sync " + path);
}

Result<std::vector<std::string>> ListDir(const std::string& path) {
  std::vector<std::string> names;
  std::error_code code;
  for (std::filesystem::directory_iterator entry(path, code), end; !code && entry != end;
       entry.increment(code)) {
    names.push_back(entry->path().filename());
  }
  if (code) return FromCode("cannot list " + path, code);
  std::ranges::sort(names);
  return names;
}

Status RemoveTree(const std::string& path) {
  std::error_code code;
  std::filesystem::remove_all(path, code);
  // Root is refused only by what a user has mounted, and must not change modes by that user's paths.
  if (code == std::errc::permission_denied && geteuid() != 0) {
    MakeDirsWritable(path);
    std::filesystem::remove_all(path, code);
  }
  if (code) return FromCode("cannot remove " + path, code);
  return {};
}

Result<uint64_t> FreeBytes(const std::string& path) {
  std::error_code code;
  const uint64_t bytes = std::filesystem::space(path, code).available;
  if (code) return FromCode("cannot measure " + path, code);
  return bytes;
}

bool IsOnFileServer(int fd) {
  // NFS, CIFS, SMB2, Ceph, Lustre, GPFS, BeeGFS, WekaFS, 9P and FUSE.
  constexpr auto kTypes =
      std::to_array<uint32_t>({0x6969, 0xff534d42, 0xfe534d42, 0x00c36400, 0x0bd00bd0, 0x47504653, 0x19830326,
                               0x18031977, 0x01021997, 0x65735546});
  struct statfs about{};
  return fstatfs(fd, &about) == 0 && std::ranges::count(kTypes, static_cast<uint32_t>(about.f_type)) != 0;
}

Result<Fd> OpenFrom(int dir, const std::string& path, int flags, uint64_t resolve) {
  const open_how how{.flags = static_cast<uint64_t>(flags | O_CLOEXEC), .resolve = resolve};
  Fd file(static_cast<int>(syscall(SYS_openat2, dir, path.c_str(), &how, sizeof(how))));
  if (!file.valid()) return SystemError("cannot open " + path);
  return file;
}

std::string PathOfFd(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

std::string BaseName(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::string DirName(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

std::string Resolve(std::string_view base, std::string_view path) {
  std::string resolved;
  const std::string whole =
      path.starts_with('/') ? std::string(path) : std::string(base) + "/" + std::string(path);
  for (const std::string_view part : Split(whole, '/')) {
    if (!part.empty() && part != ".") resolved.append("/").append(part);
  }
  return resolved.empty() ? "/" : resolved;
}

bool IsWithin(std::string_view path, std::string_view dir) {
  return !dir.empty() && path.starts_with(dir) &&
         (dir == "/" || path.size() == dir.size() || path[dir.size()] == '/');
}

std::string Normalize(std::string_view path) {
  return Resolve("/", std::filesystem::path(path).lexically_normal().string());
}

Result<std::string> CurrentDir() {
  std::error_code code;
  std::string path = std::filesystem::current_path(code);
  if (code) return FromCode("cannot find the current directory", code);
  return path;
}

TreeUsage MeasureTree(const std::string& path, time_t recent_since) {
  namespace fs = std::filesystem;
  TreeUsage usage;
  const auto count = [&](const fs::path& each) {
    struct stat status{};
    if (lstat(each.c_str(), &status) != 0) return false;
    const uint64_t bytes = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    usage.bytes += bytes;
    if (status.st_ctime >= recent_since) usage.recent_bytes += bytes;
    usage.used_ns = std::max(
        {usage.used_ns, NanosOf(status.st_mtim), S_ISREG(status.st_mode) ? NanosOf(status.st_atim) : 0});
    return S_ISDIR(status.st_mode);
  };
  if (!count(path)) return usage;
  std::error_code code;
  for (fs::recursive_directory_iterator at(path, fs::directory_options::skip_permission_denied, code);
       at != fs::end(at); at.increment(code))
    count(at->path());
  return usage;
}

std::vector<std::string> NamesIn(const std::string& dir) {
  auto names = ListDir(dir);
  return names.ok() ? std::move(*names) : std::vector<std::string>();
}

Result<Pipe> MakeWidePipe() {
  MUSTER_ASSIGN(Pipe pipe, MakePipe());
  fcntl(pipe.write.get(), F_SETPIPE_SZ, 256 << 10);
  return pipe;
}

}  // namespace muster
