#pragma once

#include <map>

#include "apiclient/client.h"
#include "jobspec/model/output_pattern.h"

namespace muster::slurm {

// Where srun puts its tasks' output: on its own streams, or in the files of --output and --error.
class TaskOutput {
 public:
  struct Options {
    std::string output;
    std::string error;
    // Where relative names start.
    std::string dir;
    bool append = false;
    bool label = false;
    bool unbuffered = false;
  };

  TaskOutput(const pb::Job& job, Options options) : job_(job), options_(std::move(options)) {}

  Status Take(const pb::ReadLogsResponse& page);

 private:
  struct Stream {
    // Empty for srun's own.
    std::string path;
    std::string label;
    // Held back, so that tasks' lines do not mix.
    std::string unfinished = {};
  };

  Status Begin(const pb::Step& step);
  [[nodiscard]] std::string PathFor(const std::string& pattern, const jobspec::OutputFacts& facts) const;
  Status Write(Stream& stream, bool is_error, bool all) const;

  const pb::Job& job_;
  Options options_;
  // By rank, and by whether it is the standard error.
  std::map<std::pair<uint32_t, bool>, Stream> streams_;
};

}  // namespace muster::slurm
