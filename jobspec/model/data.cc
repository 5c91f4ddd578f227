#include "jobspec/model/data.h"

#include <algorithm>
#include <climits>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/limits.h"

namespace muster::jobspec {
namespace {

constexpr std::string_view kLettersOfData =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

bool IsDataName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxIdentifierBytes &&
         name.find_first_not_of(kLettersOfData) == std::string_view::npos;
}

std::string AsVariable(std::string_view name) {
  std::string variable(name.substr(0, kMaxIdentifierBytes));
  std::ranges::replace_if(
      variable,
      [](char letter) {
        return letter == '-' || letter == '.' || kLettersOfData.find(letter) == std::string_view::npos;
      },
      '_');
  return variable;
}

Status CheckDataSource(std::string_view source) {
  if (source.size() > kMaxPathBytes || Printable(source) != source)
    return Invalid(Format("{} is over {} bytes long, or is no plain text", Quoted(source), kMaxPathBytes));
  const std::string_view rest = IsPathSource(source) ? source : source.substr(source.find(':') + 1);
  const bool is_other_url = IsPathSource(source) && source.find("://") != std::string_view::npos;
  if (!is_other_url && !rest.empty() &&
      (IsPathSource(source) || (source.starts_with("s3") ? rest.size() > 2 : rest[0] != '/')))
    return {};
  return Invalid(Quoted(source) + " is no source of data",
                 "give a directory, s3://BUCKET/PREFIX, job:JOB[/PATH] or data:NAME");
}

}  // namespace

bool IsPathSource(std::string_view source) {
  return !source.starts_with("s3://") && !source.starts_with("job:") && !source.starts_with("data:");
}

std::string NameForData(std::string_view source) {
  source = source.substr(0, source.find_last_not_of('/') + 1);
  const std::string name =
      AsVariable(source.substr(source.find_last_of(source.starts_with("data:") ? "/:" : "/") + 1));
  return name.find_first_not_of('_') == std::string::npos ? "data" : name;
}

Result<pb::DataSource> ParseData(std::string_view text) {
  pb::DataSource data;
  text = Trim(text);
  // Partitioned data has paths such as logs/year=2024.
  if (const size_t equals = text.find('=');
      equals != std::string_view::npos && IsDataName(text.substr(0, equals))) {
    data.set_name(AsVariable(text.substr(0, equals)));
    text.remove_prefix(equals + 1);
  }
  MUSTER_TRY(CheckDataSource(text));
  data.set_source(std::string(text));
  return data;
}

Status CheckData(const pb::JobSpec& spec) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 56;
  if (spec.data_size() > kMaxDataSources)
    return Invalid(Format("a job has at most {} sources of data", kMaxDataSources));
  std::set<std::string> variables;
  for (const pb::DataSource& data : spec.data()) {
    MUSTER_TRY(CheckDataSource(data.source()));
    if (!IsDataName(data.name()) || AsVariable(data.name()) != data.name() ||
        data.trees_size() > kMaxTreesOfData || data.bytes() > kMostBytes ||
        data.file().find('/') != std::string::npos || data.file().size() > NAME_MAX ||
        (IsPathSource(data.source()) && !data.source().starts_with('/')))
      return Invalid(
          Format("{} has a bad name, is too large, or is no absolute path", Quoted(data.source())));
    if (!variables.insert(Upper(data.name())).second)
      return Invalid(Format("two sources would be MUSTER_DATA_{}", Upper(data.name())),
                     "name them, as in --data train=SOURCE");
  }
  return {};
}

Status CheckDataSetName(std::string_view name) {
  if (IsDataName(name) && name[0] != '.' && name[0] != '-') return {};
  return Invalid(Quoted(name) + " is no name for a data set",
                 "use up to 63 letters, digits, '_', '-' and '.'");
}

}  // namespace muster::jobspec
