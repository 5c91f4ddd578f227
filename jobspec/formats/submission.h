// From what follows `muster submit` to a valid job.
#pragma once

#include "jobspec/formats/options.h"

namespace muster::jobspec {

struct Submission {
  pb::JobSpec spec;
  pb::Payload payload;
  std::vector<std::string> warnings;
};

// The job's options, and --format.
std::vector<Flag> SubmissionFlags();
// Reads the file that the first word names, if it names one; "-" is standard input. All errors are kInvalid.
Result<Submission> ReadSubmission(const ParsedFlags& given, const Submitter& submitter);
// For a cluster on this machine: whether each role's directory and program exist.
Status CheckRunnableHere(const Submission& submission);

}  // namespace muster::jobspec
