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
  int Release() { return std::exchange(fd_, -1); }
  void Close();

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

// Every descriptor made here is closed on exec.
Result<Fd> Open(const std::string& path, int flags, mode_t mode = 0600);
Result<Pipe> MakePipe();

Status WriteAll(int fd, std::string_view bytes);
Status WriteAt(int fd, uint64_t offset, std::string_view bytes);
// Fewer than `size` bytes only at the end of the file.
Result<std::string> ReadAt(int fd, uint64_t offset, size_t size);
// Until the end of the file. More than `limit` bytes is kTooLarge.
Result<std::string> ReadAll(int fd, size_t limit);
Result<uint64_t> FileSize(int fd);

Result<std::string> ReadFile(const std::string& path, size_t limit);
Status WriteFile(const std::string& path, std::string_view bytes, mode_t mode = 0600);
// After a crash or power cut the file has either its old content or all of the new.
Status ReplaceFile(const std::string& path, std::string_view bytes, mode_t mode = 0600);

bool Exists(const std::string& path);
bool IsDirectory(const std::string& path);
// With any missing parents.
Status MakeDirs(const std::string& path, mode_t mode = 0700);
Status SyncDir(const std::string& path);
// Sorted names.
Result<std::vector<std::string>> ListDir(const std::string& path);
// Follows no links. A missing path is no error.
Status RemoveTree(const std::string& path);

// What an unprivileged user may still write to the file system that has `path`.
Result<uint64_t> FreeBytes(const std::string& path);

// Whether other hosts may see the same file, going by the type of its file system.
bool IsOnFileServer(int fd);
// Opens `path` below `dir`, with the RESOLVE_* flags of openat2.
Result<Fd> OpenFrom(int dir, const std::string& path, int flags, uint64_t resolve);
// A path that leads to the open file.
std::string PathOfFd(int fd);

std::string BaseName(std::string_view path);
std::string DirName(std::string_view path);
// `path` if it is absolute, else `path` below `base`. Resolves no links and no "..".
std::string Resolve(std::string_view base, std::string_view path);
Result<std::string> CurrentDir();
// Whether `path` is `dir` or lies below it, going by the text of two absolute paths.
bool IsWithin(std::string_view path, std::string_view dir);
// Absolute `path` without "..", going by its text.
std::string Normalize(std::string_view path);

}  // namespace muster
