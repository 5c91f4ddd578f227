// Writes the output of srun's tasks to srun's own stdout and stderr, or to the files of --output and --error.
#pragma once

#include <map>

#include "apiclient/client.h"
#include "jobspec/model/output_pattern.h"

namespace muster::slurm {

class TaskOutput {
 public:
  struct Options {
    std::string output;
    std::string error;
    // The directory in which relative file names are resolved.
    std::string dir;
    bool append = false;
    bool label = false;
    bool unbuffered = false;
  };

  // `options` has one element for each component of the step.
  TaskOutput(const pb::Job& job, std::vector<Options> options) : job_(job), options_(std::move(options)) {}

  // Writes one page of the step's log; the first call creates the files. Fails with kInterrupted on a broken
  // pipe.
  Status Take(const pb::ReadLogsResponse& page);

 private:
  struct Stream {
    // The file to write to. Empty for srun's own stdout or stderr.
    std::string path;
    std::string label;
    // It is written as it comes, and not in whole lines.
    bool is_raw = false;
    // The start of a line, held back until the line ends so that tasks' lines do not mix.
    std::string unfinished = {};
  };

  Status Begin(const pb::Step& step);
  static std::string PathFor(const Options& options, bool is_error, const jobspec::OutputFacts& facts);
  static Status Write(Stream& stream, bool is_error, bool all);

  const pb::Job& job_;
  std::vector<Options> options_;
  // By rank, and by whether the stream is stderr.
  std::map<std::pair<uint32_t, bool>, Stream> streams_;
};

}  // namespace muster::slurm
