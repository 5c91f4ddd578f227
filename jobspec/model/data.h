// The sources of a job's data, as `--data` names them.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr int kMaxDataSources = 16;
inline constexpr int kMaxTreesOfData = 200;

// Parses [NAME=]SOURCE. A source that is a path stays as it was written.
Result<pb::DataSource> ParseData(std::string_view text);
// A name for a source that was given none: its last part, in letters, digits and underscores.
std::string NameForData(std::string_view source);
bool IsPathSource(std::string_view source);
Status CheckData(const pb::JobSpec& spec);
// For the name of a stored data set.
Status CheckDataSetName(std::string_view name);

}  // namespace muster::jobspec
