// From what follows `muster submit` to a valid job.
#pragma once

#include "jobspec/formats/options.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

struct Submission {
  pb::JobSpec spec;
  pb::Payload payload;
  std::vector<std::string> warnings;
  // From ReadSlurmJob: with those of the script, which may ask something of sbatch itself.
  std::optional<SlurmOptions> slurm_options = {};
};

// The job's options, and --format.
std::vector<Flag> SubmissionFlags();
// Reads the file that the first word names, if it names one; "-" is standard input. All errors are kInvalid.
Result<Submission> ReadSubmission(const ParsedFlags& given, const Submitter& submitter);
// The same from the API, where options are the keys of a spec.
struct JobText {
  std::string text;
  std::string file_name;
  std::vector<std::string> args;
  std::string options;
};
Result<Submission> ReadText(const JobText& job, const Submitter& submitter);
// For a job without a command. The word, if any, names a spec.
Result<Submission> ReadAllocation(const ParsedFlags& given, const Submitter& submitter);
// The same for sbatch, with the words after its options, and for salloc and srun, which have no script.
Result<Submission> ReadSlurmJob(const SlurmOptions& given, const std::vector<std::string>& words,
                                const Submitter& submitter);

// For a cluster on this machine: whether each role's directory and program exist.
Status CheckRunnableHere(const Submission& submission);

}  // namespace muster::jobspec
