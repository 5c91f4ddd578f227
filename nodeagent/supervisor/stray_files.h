// Files that a job has written where none are saved, and that would be deleted with its replica. They may be
// results, so they move to the user's cache. Call these as the job's user.
#pragma once

#include <functional>
#include <string>

namespace muster::supervisor {

// The path within `dir`, with a leading slash, of a file that has content and was changed at `since_ns` or
// later. Empty if there is none. Such a path that `is_passed_over` accepts does not count, nor all below it.
std::string FirstStrayFile(const std::string& dir, int64_t since_ns = 0,
                           const std::function<bool(const std::string&)>& is_passed_over = {});

// Renames `dir` to `kept`, if `now`. Returns the end of a note for the job's log, on where its files are.
std::string KeepStrayFiles(const std::string& dir, const std::string& kept, const std::string& node,
                           bool now);

}  // namespace muster::supervisor
