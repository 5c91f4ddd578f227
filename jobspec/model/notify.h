// The events of which users can be told, and the addresses for mail.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// Reads a list with commas. The result has some of "start", "end", "fail", "restart" and "notice", or only
// "none".
Result<std::vector<std::string>> ParseNotifyEvents(std::string_view text);
// A name without a domain passes too, since a site may have a usual one.
Status CheckMailAddress(std::string_view address);
Status ValidateNotify(const pb::JobSpec& spec);

}  // namespace muster::jobspec
