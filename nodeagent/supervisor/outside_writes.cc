#include "nodeagent/supervisor/outside_writes.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <mntent.h>
#include <sys/fanotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <span>

#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::supervisor {
namespace {

constexpr size_t kMostDirs = 100;
// A file server's files are not the node's own, and reading an event opens its file, which could hang.
constexpr auto kLocalTypes =
    std::to_array<std::string_view>({"ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay", "tmpfs"});

// Empty if `fd` is not open.
std::string PathNow(const Fd& fd) {
  std::error_code ignored;
  return std::filesystem::read_symlink(PathOfFd(fd.get()), ignored);
}

// A file that was opened for writing may only have been read, or have been deleted since.
bool HasChanged(const Fd& file, int64_t since_micros) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_nlink > 0 &&
         NanosOf(status.st_ctim) / 1000 >= since_micros;
}

bool IsNewFile(const std::string& path, int64_t since_micros) {
  struct stat status{};
  return !BaseName(path).starts_with('.') && lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         NanosOf(status.st_ctim) / 1000 >= since_micros;
}

}  // namespace

void OutsideWrites::Begin(std::vector<std::string> exempt) {
  // File times lag behind the clock by up to a tick.
  constexpr int64_t kTickMicros = 10'000;
  if (geteuid() != 0) return;
  exempt_ = std::move(exempt);
  begun_micros_ = WallMicros() - kTickMicros;
  events_ = Fd(fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(setmntent("/proc/self/mounts", "re"), endmntent);
  std::array<char, 4 * PATH_MAX> text{};
  for (mntent mount{};
       events_.valid() && mounts && getmntent_r(mounts.get(), &mount, text.data(), text.size()) != nullptr;) {
    if (std::ranges::count(kLocalTypes, mount.mnt_type) != 0 && Counts(mount.mnt_dir))
      fanotify_mark(events_.get(), FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_CLOSE_WRITE, AT_FDCWD, mount.mnt_dir);
  }
}

// Libraries keep their caches in hidden directories, and Python's packages are no results.
bool OutsideWrites::Counts(const std::string& path) const {
  const auto has = [&](const char* part) { return path.find(part) != std::string::npos; };
  return std::ranges::none_of(std::array{"/.", "/__pycache__/", "/site-packages/", "/dist-packages/"}, has) &&
         std::ranges::none_of(exempt_, [&](const std::string& dir) { return IsWithin(path, dir); });
}

void OutsideWrites::Take() {
  // A job that writes without a pause must not keep its supervisor here.
  constexpr int kMostReads = 256;
  std::array<fanotify_event_metadata, 64> events{};
  ssize_t bytes = 0;
  for (int reads = 0; reads < kMostReads && (bytes = read(events_.get(), events.data(), sizeof(events))) > 0;
       ++reads) {
    for (const fanotify_event_metadata& event : std::span(events).first(bytes / sizeof(events[0]))) {
      const Fd file(event.fd);
      const std::string path = PathNow(file);
      const std::string dir = DirName(path);
      if (path.empty() || !HasChanged(file, begun_micros_) || !Counts(dir + "/") ||
          written_.size() >= kMostDirs)
        continue;
      if (auto opened = OpenFrom(AT_FDCWD, dir, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS); opened.ok())
        written_[dir] = {std::move(*opened), BaseName(path)};
    }
  }
}

std::vector<std::string> OutsideWrites::List() const {
  std::vector<std::string> paths;
  for (const auto& [first_path, place] : written_) {
    const std::string dir = PathNow(place.dir);
    // The program may have renamed the file after writing it.
    const auto is_new = [&](const std::string& name) { return IsNewFile(Resolve(dir, name), begun_micros_); };
    const std::vector<std::string> names =
        is_new(place.last_name) ? std::vector{place.last_name} : NamesIn(dir);
    if (const auto found = std::ranges::find_if(names, is_new); found != names.end())
      paths.push_back(Resolve(dir, *found));
  }
  return paths;
}

}  // namespace muster::supervisor
