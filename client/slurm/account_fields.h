// The fields of sacct and sstat.
#pragma once

#include "client/slurm/report.h"
#include "client/slurm/step_rows.h"

namespace muster::slurm {

class AccountReport {
 public:
  // `given` may have --units and --noconvert. With `usage_of_steps`, a step's line has Row::usage too, and
  // not only the job's.
  static Result<AccountReport> Make(const ParsedFlags& given, std::string_view format, bool usage_of_steps);
  // One name on each line.
  static std::string FieldNames();

  [[nodiscard]] std::string Headings() const { return report_.Headings(); }
  [[nodiscard]] std::string Line(const Row& row) const;

 private:
  Report report_;
  // One of K, M, G, T and P, if it was asked for.
  char unit_ = 0;
  bool usage_of_steps_ = false;
};

}  // namespace muster::slurm
