#include "nodeagent/supervisor/logger_formats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "proto/tensorboard.pb.h"

namespace muster::supervisor {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 20;

template <typename Number>
Number FromBytes(std::string_view bytes) {
  std::array<char, sizeof(Number)> stored{};
  std::ranges::copy(bytes.substr(0, stored.size()), stored.begin());
  return std::bit_cast<Number>(stored);
}

std::optional<double> ParseCell(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// The float 0.1 becomes 0.1, and not 0.10000000149.
std::optional<double> Widen(float number) { return ParseCell(Format("{}", number)); }

std::optional<double> ScalarOf(const pb::TensorBoardEvent::Value& value) {
  if (value.has_number()) return Widen(value.number());
  const pb::TensorBoardEvent::Tensor& tensor = value.tensor();
  if (!tensor.shape().dimensions().empty()) return std::nullopt;
  if (tensor.floats_size() == 1) return Widen(tensor.floats(0));
  if (tensor.doubles_size() == 1) return tensor.doubles(0);
  if (tensor.type() == 1 && tensor.content().size() == sizeof(float))
    return Widen(FromBytes<float>(tensor.content()));
  if (tensor.type() == 2 && tensor.content().size() == sizeof(double))
    return FromBytes<double>(tensor.content());
  return std::nullopt;
}

void ReadEvent(std::string_view record, const OnScalar& found) {
  constexpr double kLatestSeconds = 1e11;
  pb::TensorBoardEvent event;
  if (!event.ParseFromArray(record.data(), static_cast<int>(record.size()))) return;
  const bool has_time = event.wall_time() > 0 && event.wall_time() < kLatestSeconds;
  for (const auto& value : event.summary().values()) {
    const auto number = ScalarOf(value);
    // Lightning logs this placeholder in every run.
    if (!number || (value.tag() == "hp_metric" && number == -1)) continue;
    found({.name = value.tag(),
           .value = *number,
           .step = static_cast<double>(event.step()),
           .micros = has_time ? static_cast<int64_t>(event.wall_time() * 1e6) : 0});
  }
}

std::vector<std::string> CellsOf(std::string_view line) {
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  char last = 0;
  for (const char c : Trim(line)) {
    if (c == '"') is_quoted = !is_quoted;
    if (c == ',' && !is_quoted) {
      cells.emplace_back();
    } else if (c != '"' || (is_quoted && last == '"')) {
      cells.back() += c;
    }
    last = c;
  }
  return cells;
}

}  // namespace

// A record is its length in 8 bytes, a checksum of 4, the event, and another checksum.
uint64_t EventFile::ReadMore(int fd, uint64_t budget, const OnScalar& found) {
  constexpr size_t kHead = 12;
  constexpr size_t kFraming = 16;
  constexpr uint64_t kLongestRecord = uint64_t{1} << 40;
  uint64_t read = 0;
  for (uint64_t before = UINT64_MAX; read < budget && offset_ != before;) {
    before = offset_;
    const auto block = ReadAt(fd, offset_, kBlockBytes);
    if (!block.ok()) break;
    for (std::string_view rest = *block; rest.size() >= kHead;) {
      const auto length = FromBytes<uint64_t>(rest);
      if (length == 0 || length > kLongestRecord) break;
      // So large a record is an image or a graph.
      if (length + kFraming > kBlockBytes) offset_ += length + kFraming;
      if (length + kFraming > rest.size()) break;
      ReadEvent(rest.substr(kHead, length), found);
      rest.remove_prefix(length + kFraming);
      offset_ += length + kFraming;
    }
    read += std::min<uint64_t>(offset_ - before, block->size());
  }
  return read;
}

void ScalarTable::ReadRow(std::string_view line, const OnScalar& found) {
  constexpr size_t kMostRows = size_t{4} << 20;
  const std::vector<std::string> cells = CellsOf(line);
  if (cells.size() != columns_.size()) return;
  std::map<std::string_view, double> values;
  size_t hash = 0;
  for (size_t at = 0; at < cells.size(); ++at) {
    const auto value = ParseCell(Trim(cells[at]));
    if (!value) continue;
    values[columns_[at]] = *value;
    hash += std::hash<std::string>()(columns_[at] + "=" + cells[at]);
  }
  const auto step = values.extract("step");
  if (step.empty()) return;
  const size_t row = next_row_++;
  if (row < rows_.size() && rows_[row] == hash) return;
  if (row < kMostRows) {
    rows_.resize(row);
    rows_.push_back(hash);
  }
  const auto epoch = values.contains("epoch") ? std::optional(values.at("epoch")) : std::nullopt;
  for (const auto& [name, value] : values) found({std::string(name), value, step.mapped(), epoch});
}

uint64_t ScalarTable::ReadMore(int fd, uint64_t budget, const OnScalar& found) {
  constexpr size_t kRemembered = 256;
  const auto holds = [&](uint64_t offset, const std::string& bytes) {
    const auto there = ReadAt(fd, offset, bytes.size());
    return there.ok() && *there == bytes;
  };
  uint64_t read = 0;
  while (read < budget) {
    const auto block = ReadAt(fd, offset_, kBlockBytes);
    // After the read, so that a rewrite in between is noticed.
    if (!holds(0, header_) || !holds(offset_ - tail_.size(), tail_)) {
      header_ = tail_ = "";
      offset_ = next_row_ = 0;
      continue;
    }
    const size_t size = block.ok() ? block->rfind('\n') + 1 : 0;
    if (size == 0) break;
    const std::string_view lines = std::string_view(*block).substr(0, size);
    if (offset_ == 0) {
      header_ = lines.substr(0, lines.find('\n') + 1);
      columns_ = CellsOf(header_.starts_with("\xEF\xBB\xBF") ? header_.substr(3) : header_);
    }
    for (const std::string_view line : Split(lines, '\n')) ReadRow(line, found);
    tail_ = lines.substr(size - std::min(size, kRemembered));
    offset_ += size;
    read += size;
  }
  return read;
}

}  // namespace muster::supervisor
