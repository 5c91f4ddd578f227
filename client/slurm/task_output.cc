#include "client/slurm/task_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::slurm {

Status TaskOutput::Take(const pb::ReadLogsResponse& page) {
  if (streams_.empty()) MUSTER_TRY(Begin(page.step()));
  for (const pb::LogPiece& piece : page.pieces()) {
    const bool is_error = piece.is_error() || piece.gap_bytes() > 0;
    Stream& stream = streams_[{piece.rank(), is_error}];
    stream.unfinished += piece.data();
    MUSTER_TRY(Write(stream, is_error, stream.is_raw));
  }
  if (!page.complete()) return {};
  for (auto& [key, stream] : streams_) MUSTER_TRY(Write(stream, key.second, true));
  return {};
}

// A task that writes nothing has its files too.
Status TaskOutput::Begin(const pb::Step& step) {
  const size_t width = std::to_string(step.shape().tasks() - 1).size();
  std::set<std::string> made = {""};
  for (int node = 0; node < step.parts_size(); ++node) {
    const pb::Replica& replica = job_.replicas(static_cast<int>(step.parts(node).position()));
    const Options& options = options_.at(std::min<size_t>(step.parts(node).component(), options_.size() - 1));
    for (const uint32_t rank : step.parts(node).ranks()) {
      const jobspec::OutputFacts facts{job_.number(),
                                       job_.name(),
                                       job_.user(),
                                       replica.host(),
                                       replica.name(),
                                       static_cast<uint32_t>(node),
                                       rank,
                                       ParseDigits(job_.array_id()).value_or(0),
                                       job_.array_index(),
                                       job_.attempt(),
                                       std::to_string(step.srun_id())};
      for (const bool is_error : {false, true}) {
        const std::string path = PathFor(options, is_error, facts);
        streams_[{rank, is_error}] = {path, options.label ? Format("{:{}}: ", rank, width) : "",
                                      !options.label && (options.unbuffered || step.shape().tasks() == 1)};
        if (!made.insert(path).second) continue;
        MUSTER_TRY(MakeDirs(DirName(path), 0777));
        MUSTER_TRY(Open(path, O_WRONLY | O_CREAT | (options.append ? 0 : O_TRUNC), 0666));
      }
    }
  }
  return {};
}

std::string TaskOutput::PathFor(const Options& options, bool is_error, const jobspec::OutputFacts& facts) {
  const std::string& pattern = is_error && !options.error.empty() ? options.error : options.output;
  if (pattern.empty() || Lower(pattern) == "all") return "";
  return Lower(pattern) == "none" ? "/dev/null"
                                  : Resolve(options.dir, jobspec::ExpandSlurmPattern(pattern, facts));
}

Status TaskOutput::Write(Stream& stream, bool is_error, bool all) {
  constexpr size_t kLongestLine = size_t{64} << 10;
  const size_t whole = stream.unfinished.find_last_of("\r\n") + 1;
  const size_t size =
      all || stream.unfinished.size() - whole > kLongestLine ? stream.unfinished.size() : whole;
  if (size == 0) return {};
  std::string text = stream.unfinished.substr(0, size);
  stream.unfinished.erase(0, size);
  if (!stream.label.empty()) {
    if (text.ends_with('\n')) text.pop_back();
    text = stream.label + ReplaceAll(text, "\n", "\n" + stream.label) + "\n";
  }
  // Opened each time, as there may be more files than descriptors.
  MUSTER_ASSIGN(const Fd file,
                stream.path.empty() ? Fd() : Open(stream.path, O_WRONLY | O_CREAT | O_APPEND, 0666));
  Status written = WriteAll(file.valid() ? file.get() : is_error ? STDERR_FILENO : STDOUT_FILENO, text);
  return written.ok() || errno != EPIPE ? written : Error{ErrorCode::kInterrupted, "its reader has gone"};
}

}  // namespace muster::slurm
