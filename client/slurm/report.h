// Prints the tables of Slurm's accounting commands: sacct, sacctmgr, sshare and sstat.
#pragma once

#include <functional>
#include <span>

#include "common/config/flags.h"

namespace muster::slurm {

struct ReportField {
  std::string_view name;
  // Below 0, it stands left.
  int width;
};

// --noheader, --parsable and --parsable2.
std::vector<Flag> WithReportFlags(std::vector<Flag> flags);

class Report {
 public:
  // `format` is like "JobID,State%20". The start of a name will do, and means the first field that has it.
  static Result<Report> Make(const ParsedFlags& given, std::string_view format,
                             std::span<const ReportField> fields);

  // Empty with --noheader.
  [[nodiscard]] std::string Headings() const;
  // `text_of` gets an index in the `fields` of Make.
  [[nodiscard]] std::string Line(const std::function<std::string(size_t)>& text_of) const;

 private:
  struct Column {
    size_t index;
    ReportField field;
  };

  Status Add(std::string_view item, std::span<const ReportField> fields);
  [[nodiscard]] std::string Cells(const std::function<std::string(const Column&)>& text_of) const;

  std::vector<Column> columns_;
  std::string delimiter_;
  bool has_headings_ = true;
  bool is_parsable_ = false;
  bool ends_with_delimiter_ = false;
};

// A table of fields that each have a ReportField `field` and a function `text`.
template <typename Fields>
Result<Report> MakeReport(const ParsedFlags& given, std::string_view format, const Fields& fields) {
  std::vector<ReportField> names;
  names.reserve(fields.size());
  for (const auto& each : fields) names.push_back(each.field);
  return Report::Make(given, format, names);
}

}  // namespace muster::slurm
