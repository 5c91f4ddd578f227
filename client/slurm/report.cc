#include "client/slurm/report.h"

#include <algorithm>

#include "client/slurm/columns.h"
#include "common/base/text.h"

namespace muster::slurm {

std::vector<Flag> WithReportFlags(std::vector<Flag> flags) {
  flags.push_back({.name = "noheader", .letter = 'n', .help = "No headings"});
  flags.push_back({.name = "parsable", .letter = 'p', .help = "A | after each field"});
  flags.push_back({.name = "parsable2", .letter = 'P', .help = "A | between fields"});
  return flags;
}

Result<Report> Report::Make(const ParsedFlags& given, std::string_view format,
                            std::span<const ReportField> fields) {
  Report report;
  for (const std::string_view item : Split(format, ',')) {
    if (!Trim(item).empty()) MUSTER_TRY(report.Add(Trim(item), fields));
  }
  report.has_headings_ = !given.Has("noheader");
  report.is_parsable_ = given.Has("parsable") || given.Has("parsable2");
  report.delimiter_ = !report.is_parsable_               ? " "
                      : given.Value("delimiter").empty() ? "|"
                                                         : given.Value("delimiter");
  report.ends_with_delimiter_ = !given.Has("parsable2");
  return report;
}

Status Report::Add(std::string_view item, std::span<const ReportField> fields) {
  const std::string name = Lower(item.substr(0, item.find('%')));
  const auto plain = [](const ReportField& known) { return ReplaceAll(Lower(known.name), " ", ""); };
  auto field = std::ranges::find(fields, name, plain);
  if (field == fields.end())
    field = std::ranges::find_if(fields,
                                 [&](const ReportField& known) { return plain(known).starts_with(name); });
  if (field == fields.end() && name != "all") {
    std::vector<std::string> names;
    std::ranges::transform(fields, std::back_inserter(names), plain);
    return Invalid("Invalid field requested: " + Quoted(item),
                   DidYouMean(name, names, "the fields are " + Join(names, ", ")));
  }
  MUSTER_ASSIGN(const int64_t width,
                name.size() < item.size() ? ParseInteger(item.substr(name.size() + 1), -1000, 1000) : 0);
  for (size_t index = 0; index < fields.size(); ++index) {
    if (name != "all" && &fields[index] != &*field) continue;
    columns_.push_back(
        {index,
         {fields[index].name, name.size() < item.size() ? static_cast<int>(width) : fields[index].width}});
  }
  return {};
}

std::string Report::Headings() const {
  if (!has_headings_) return "";
  const std::string names = Cells([](const Column& column) { return std::string(column.field.name); });
  return is_parsable_ ? names : names + Cells([](const Column& column) {
                                  return std::string(std::abs(column.field.width), '-');
                                });
}

std::string Report::Line(const std::function<std::string(size_t)>& text_of) const {
  return Cells([&](const Column& column) { return text_of(column.index); });
}

std::string Report::Cells(const std::function<std::string(const Column&)>& text_of) const {
  std::vector<std::string> cells;
  for (const Column& column : columns_) {
    const std::string text = Printable(text_of(column));
    const size_t width = std::abs(column.field.width);
    // A job's name must not add a column.
    if (is_parsable_) cells.push_back(ReplaceAll(text, delimiter_, "_"));
    if (!is_parsable_)
      cells.push_back(width > 1 && Width(text) > width ? Fit(text, width - 1, false) + "+"
                                                       : Fit(text, width, column.field.width > 0));
  }
  return Join(cells, delimiter_) + (ends_with_delimiter_ ? delimiter_ : "") + "\n";
}

}  // namespace muster::slurm
