// The entry points for reading a job: from a command line, an API request or Slurm's options to a validated
// Submission.
#pragma once

#include "jobspec/formats/options.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// A job or experiment with its defaults applied. It is valid, unless a dry run has warned of
// Draft::obstacles.
struct Submission {
  pb::JobSpec spec;
  pb::Payload payload;
  std::vector<std::string> warnings;
  // Set by ReadSlurmJob: all Slurm options, including the script's #SBATCH lines, which may have some for
  // sbatch itself, such as --wait.
  std::optional<SlurmOptions> slurm_options = {};
};

// The job's options, and --format.
std::vector<Flag> SubmissionFlags();
// Reads what follows `muster submit`. The first word is a script or spec ("-" for standard input), or else
// the start of a command. All errors are kInvalid.
Result<Submission> ReadSubmission(const ParsedFlags& given, const Submitter& submitter);
// A job that was sent to the API as text.
struct JobText {
  // The content of a script, spec or manifest. Empty if `options` describes the whole job.
  std::string text;
  std::string file_name;
  std::vector<std::string> args;
  // YAML or JSON with the keys of a spec. They override `text`, as flags would.
  std::string options;
};
// Like ReadSubmission, for a JobText.
Result<Submission> ReadText(const JobText& job, const Submitter& submitter);
// An earlier job with the options of `given`, and with its words, if any, as the command. The script and the
// requirements are read anew only with --sync or --no-sync.
Result<Submission> ReadRerun(const pb::JobSpec& spec, const pb::Payload& payload, const ParsedFlags& given,
                             const Submitter& submitter);
// Like ReadSubmission, for an allocation: a job without a command. The word in `given`, if any, names a spec.
Result<Submission> ReadAllocation(const ParsedFlags& given, const Submitter& submitter);
// Reads the job of sbatch, salloc or srun. For sbatch, `words` are the script and its arguments; the other
// two ignore `words` and get an allocation.
Result<Submission> ReadSlurmJob(const SlurmOptions& given, const std::vector<std::string>& words,
                                const Submitter& submitter);

// Checks that each role's working directory and program exist on this machine. Only for a cluster that runs
// here.
Status CheckRunnableHere(const Submission& submission);

}  // namespace muster::jobspec
