// Reads the scalars in the files that loggers write, as the files grow.
#pragma once

#include <functional>
#include <vector>

#include "joblog/findings.h"

namespace muster::supervisor {

using OnScalar = std::function<void(Scalar)>;

// An event file of TensorBoard's.
class EventFile {
 public:
  // Reads about `budget` bytes more of the file `fd`. Returns how many it has read.
  uint64_t ReadMore(int fd, uint64_t budget, const OnScalar& found);

 private:
  uint64_t offset_ = 0;
};

// A table with a column "step" and one for each metric, as in Lightning's metrics.csv.
class ScalarTable {
 public:
  // As in EventFile. The scalars have no time.
  uint64_t ReadMore(int fd, uint64_t budget, const OnScalar& found);

 private:
  void ReadRow(std::string_view line, const OnScalar& found);

  std::string header_;
  std::vector<std::string> columns_;
  uint64_t offset_ = 0;
  // The last bytes before `offset_`. If they change, the file has been written anew.
  std::string tail_;
  // Lightning writes all rows again when it adds a column. These hashes tell which have been read.
  std::vector<size_t> rows_;
  size_t next_row_ = 0;
};

}  // namespace muster::supervisor
