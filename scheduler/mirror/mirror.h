// Keeps copies of the scheduler's logs and blobs on its standbys. This base class is for a scheduler that has
// none. Thread-safe; the calls block.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster {

class Mirror {
 public:
  // A log that has grown, and the offset from which a standby is likely to lack it.
  struct LogTail {
    std::string path;
    uint64_t from;
  };

  static Mirror& None() {
    static Mirror none;
    return none;
  }

  virtual ~Mirror() = default;

  // Calls `change`, which writes or deletes the files at `paths`. Returns once every scheduler that may lead
  // next has them as they then are.
  virtual Status Change(const std::vector<std::string>& /*paths*/, const std::function<Status()>& change) {
    return change();
  }
  // Waits for the changes that are under way. Call it before counting on a file that another thread wrote.
  virtual void AwaitChanges() {}
  // Returns once every scheduler that may lead next has these logs up to their present ends.
  virtual void CopyLogs(const std::vector<LogTail>& /*tails*/) {}

  // For files that have changed already.
  void Copy(const std::vector<std::string>& paths) {
    (void)Change(paths, [] { return Status(); });
  }
};

}  // namespace muster
