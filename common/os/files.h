// File descriptors, files, directories and paths. Every descriptor made here is closed on exec.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/result.h"

namespace muster {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept;
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() { Close(); }

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] bool valid() const { return fd_ >= 0; }
  // Gives up ownership without closing the descriptor.
  int Release() { return std::exchange(fd_, -1); }
  void Close();

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

Result<Fd> Open(const std::string& path, int flags, mode_t mode = 0600);
Result<Pipe> MakePipe();
// A pipe that holds 256 KiB, if the kernel allows, for bulk data.
Result<Pipe> MakeWidePipe();

Status WriteAll(int fd, std::string_view bytes);
Status WriteAt(int fd, uint64_t offset, std::string_view bytes);
// Returns fewer than `size` bytes only at the end of the file.
Result<std::string> ReadAt(int fd, uint64_t offset, size_t size);
// Reads to the end of the file. Fails with kTooLarge if there are more than `limit` bytes.
Result<std::string> ReadAll(int fd, size_t limit);
Result<uint64_t> FileSize(int fd);

Result<std::string> ReadFile(const std::string& path, size_t limit);
// Creates or truncates the file and writes in place, without syncing.
Status WriteFile(const std::string& path, std::string_view bytes, mode_t mode = 0600);
// Writes the file atomically and syncs it: after a crash or power cut it has either its old content or all of
// the new.
Status ReplaceFile(const std::string& path, std::string_view bytes, mode_t mode = 0600);

bool Exists(const std::string& path);
bool IsDirectory(const std::string& path);
// Creates the directory and any missing parents. An existing directory is no error.
Status MakeDirs(const std::string& path, mode_t mode = 0700);
Status SyncDir(const std::string& path);
// Syncs all files of the file system that has the directory `path`.
Status SyncFileSystem(const std::string& path);
// The names in the directory, sorted.
Result<std::vector<std::string>> ListDir(const std::string& path);
// Removes a file, or a directory with all in it. Follows no links. A missing path is no error.
Status RemoveTree(const std::string& path);

struct TreeUsage {
  // What the files take up on their disk: all, and those that have changed since a given time.
  uint64_t bytes = 0;
  uint64_t recent_bytes = 0;
  // When any of them was last written, or any file last read; in nanoseconds since 1970.
  int64_t used_ns = 0;
};
// Measures a file, or a directory with all in it. Follows no links, and passes over what it cannot read.
TreeUsage MeasureTree(const std::string& path, time_t recent_since = 0);
// Like ListDir, but empty if the directory cannot be read.
std::vector<std::string> NamesIn(const std::string& dir);

// The bytes that an unprivileged user may still write to the file system that has `path`.
Result<uint64_t> FreeBytes(const std::string& path);

// Whether the open file is on a network or FUSE file system, where other hosts may see it too.
bool IsOnFileServer(int fd);
// Opens `path` relative to the directory `dir`. `resolve` has openat2's RESOLVE_* flags.
Result<Fd> OpenFrom(int dir, const std::string& path, int flags, uint64_t resolve);
// "/proc/self/fd/N", a path that leads to the open file.
std::string PathOfFd(int fd);

std::string BaseName(std::string_view path);
std::string DirName(std::string_view path);
// `path` if it is absolute, else `path` below `base`. Resolves no links and no "..".
std::string Resolve(std::string_view base, std::string_view path);
Result<std::string> CurrentDir();
// Whether `path` is `dir` or lies below it. Compares only the text, so both must be absolute. False if `dir`
// is empty.
bool IsWithin(std::string_view path, std::string_view dir);
// Removes "." and ".." from the absolute `path`, without looking at the file system.
std::string Normalize(std::string_view path);

}  // namespace muster
