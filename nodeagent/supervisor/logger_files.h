// Finds the files of TensorBoard and Lightning that a job writes, and follows them. Its calls block, and need
// the rights of the job's user.
#pragma once

#include <map>
#include <set>
#include <variant>

#include "common/os/files.h"
#include "nodeagent/supervisor/logger_formats.h"

namespace muster::supervisor {

class LoggerFiles {
 public:
  struct Root {
    // As the node sees it.
    std::string path;
    // Other jobs may write there too, so only event files count whose names have one of the job's pids.
    bool is_shared = false;
  };

  // Files that were last written before `start_micros` are of other runs.
  LoggerFiles(std::vector<Root> roots, int64_t start_micros)
      : roots_(std::move(roots)), start_micros_(start_micros) {}

  // Looks for new files. `pids` are the processes that the job is known to have had.
  void Search(const std::set<pid_t>& pids);
  // Returns the new scalars as lines of joblog/findings.h. `is_last` says that the job has ended.
  std::string ReadMore(bool is_last);

 private:
  struct File {
    std::variant<EventFile, ScalarTable> reader;
    // Tells its metrics from those of a sibling, as "train/" and "validation/" do for Keras.
    std::string prefix;
  };
  // The file that a name's values come from, and how they are thinned out.
  struct Series {
    std::string path;
    double last_step = 0;
    uint64_t count = 0;
    std::optional<Scalar> held = {};
  };

  void Consider(const std::string& path, const Root& root, const std::set<pid_t>& pids);
  std::string NameInRun(const std::string& path, const std::string& first, const std::string& name,
                        std::string& lines);
  void Take(const std::string& path, Scalar scalar, std::string& lines);

  std::vector<Root> roots_;
  int64_t start_micros_;
  // By path.
  std::map<std::string, File> files_;
  // The directories that have an event file.
  std::set<std::string> runs_;
  std::map<std::string, Series> series_;
  // By the name in the files: the file that had it first, and what that file's series is called once another
  // has it too.
  std::map<std::string, std::string> first_files_;
  std::map<std::string, std::string> renamed_;
};

}  // namespace muster::supervisor
