// Notices what is renamed into place in a directory, at any depth. It has a thread of its own, so that a new
// subdirectory is watched at once, also during an upload.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "common/files.h"

namespace muster::stage {

class Renames {
 public:
  struct News {
    // Relative to the directory, for which "" stands.
    std::set<std::string> paths;
    // Why some may have been missed, or empty.
    std::string trouble;
  };

  // It goes on working if the directory is replaced. The object must then live until the process ends.
  Status Watch(const std::string& dir);
  // Readable when there may be news. -1 before Watch.
  [[nodiscard]] int fd() const { return bell_.get(); }
  // All that happened before this call, and after the last.
  News Take();
  // The files that have been made or changed in place, since any rename of theirs.
  std::set<std::string> Written();

 private:
  // A file that is renamed before it is closed counts as renamed again when it is.
  enum class Writing { kOpen, kClosed, kRenamedOpen };

  void OnEvent(const std::string& path, uint32_t mask, uint32_t cookie);
  void NoteUnsure();
  void WatchBelow(const std::string& path, size_t depth);
  void Note(const std::string& path);
  void ReadEvents();

  std::string dir_;
  Fd inotify_;
  Fd bell_;
  std::mutex mutex_;
  // Absolute.
  std::map<int, std::string> paths_;
  std::map<std::string, Writing> written_;
  // Files that were in a new directory before it was watched, and may have been renamed, with their ctimes.
  std::map<std::string, std::chrono::nanoseconds> unsure_;
  std::chrono::nanoseconds newest_rename_{};
  // The cookie of the newest rename, if its file was open.
  uint32_t open_move_ = 0;
  News news_;
};

}  // namespace muster::stage
