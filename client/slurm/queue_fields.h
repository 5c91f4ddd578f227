// The fields of squeue, for jobs and for steps.
#pragma once

#include "client/slurm/columns.h"
#include "client/slurm/step_rows.h"
#include "common/config/flags.h"

namespace muster::slurm {

struct JobField {
  FieldName name;
  // Null for a field that is `constant` for every job.
  std::string (*text)(const pb::Job&);
  std::string_view constant = {};
};

const std::vector<JobField>& JobFields();

// These print by --format or --Format, or else by `usual`. They heed --noheader and --sort, and JobTable also
// --noconvert.
Result<std::string> JobTable(const ParsedFlags& given, const std::string& usual,
                             std::span<const JobField> fields, const std::vector<pb::Job>& rows);
Result<std::string> StepTable(const ParsedFlags& given, const std::string& usual,
                              const std::vector<Row>& steps);

}  // namespace muster::slurm
