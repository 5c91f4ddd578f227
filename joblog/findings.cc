#include "joblog/findings.h"

#include <charconv>
#include <cmath>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster {
namespace {

std::optional<double> FieldNumber(std::string_view text) {
  double number = 0;
  return std::from_chars(text.begin(), text.end(), number).ec == std::errc() ? std::optional(number)
                                                                             : std::nullopt;
}

}  // namespace

std::string ToLine(const Scalar& scalar) {
  return Format("scalar\t{}\t{}\t{}\t{}\t{}\n", scalar.micros, scalar.step,
                scalar.epoch ? Format("{}", *scalar.epoch) : "", scalar.value, scalar.name);
}

std::string ToLine(const Renaming& renaming) {
  return Format("rename\t{}\t{}\n", renaming.from, renaming.to);
}

std::optional<Renaming> ReadRenaming(std::string_view line) {
  const auto fields = line.starts_with("rename\t") ? Split(line, '\t') : std::vector<std::string_view>();
  if (fields.size() != 3) return std::nullopt;
  return Renaming{std::string(fields[1]), std::string(fields[2])};
}

std::string ToLines(const Software& software) {
  std::string lines = Format("software\t{}\n", software.image_digest);
  for (const auto& [name, version] : software.packages) lines += Format("package\t{}\t{}\n", name, version);
  for (const auto& [name, version] : software.built) lines += Format("built\t{}\t{}\n", name, version);
  return lines;
}

std::optional<Scalar> ReadFinding(std::string_view line, Software& software) {
  constexpr size_t kLongestLine = 400;
  constexpr uint64_t kLatestMicros = uint64_t{1} << 57;
  if (line.size() > kLongestLine || !IsUtf8(line)) return std::nullopt;
  const auto fields = Split(line, '\t');
  if (fields[0] == "software" && fields.size() == 2) software = {std::string(fields[1])};
  if (fields[0] == "package" || fields[0] == "built") {
    auto& list = fields[0] == "built" ? software.built : software.packages;
    if (fields.size() == 3 && list.size() < kMaxPackages) list[std::string(fields[1])] = fields[2];
  }
  if (fields[0] != "scalar" || fields.size() != 6) return std::nullopt;
  const auto micros = ParseDigits(fields[1]);
  const auto step = FieldNumber(fields[2]);
  const auto epoch = FieldNumber(fields[3]);
  const auto value = FieldNumber(fields[4]);
  if (!micros || *micros > kLatestMicros || !step || !value || !std::isfinite(*step + epoch.value_or(0)))
    return std::nullopt;
  return Scalar{std::string(fields[5]), *value, *step, epoch, static_cast<int64_t>(*micros)};
}

}  // namespace muster
