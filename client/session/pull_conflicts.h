// Keeps a pull from overwriting the user's own files that have the same names as a job's files. `dir` is the
// directory that is pulled into, and `job` is the job's id.
#pragma once

#include "apiclient/job_files.h"

namespace muster::cli {

// For a message: the first three paths, quoted, and how many more there are.
std::string NameSome(const std::vector<std::string>& paths);

// Renames the entry `path` in `files`, adding `suffix`, to a name that is not in `files` and for which
// `is_taken` is false.
void RenameFile(client::JobFiles& files, const std::string& path, const std::string& suffix,
                const std::function<bool(const std::string&)>& is_taken);

// Renames, in `files`, each job file that may be half written and would replace a file in `dir`.
void RenameUnfinished(const std::string& dir, client::JobFiles& files);
// Renames, in `files`, each job file that would replace a directory, or a file that has changed since
// `since_micros` (wall clock).
void RenameIfLocalChanged(const std::string& dir, const std::string& job, int64_t since_micros,
                          client::JobFiles& files);

// Renames on disk, adding ".before-job-ID", each file that `entries` would overwrite with other content and
// that `snapshot` lacks, such as an ignored log. The job never saw that file, so the job's version lacks what
// is in it.
Status MoveUnseenAside(const std::string& dir, const std::string& job, const trees::Entries& snapshot,
                       const trees::Entries& entries);
// Likewise for each file with other content that is newer than the job's, or was edited since `since_micros`.
Status MoveEditedAside(const std::string& dir, const std::string& job, int64_t since_micros,
                       const trees::Entries& entries);
// Renames on disk, adding ".before-job-ID", each -wal or -journal file beside a file in `entries`, unless
// `entries` has the journal too. SQLite would apply the older database's journal to the pulled database.
Status MoveStaleJournalsAside(const std::string& dir, const std::string& job, const trees::Entries& entries);

}  // namespace muster::cli
