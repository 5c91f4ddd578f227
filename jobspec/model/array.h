#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::jobspec {

inline constexpr size_t kMaxArraySize = 100'000;
inline constexpr uint32_t kMaxArrayIndex = 4'000'000;

struct Array {
  // Rising.
  std::vector<uint32_t> indices;
  // How many may run at once. 0: any number.
  uint32_t limit = 0;

  [[nodiscard]] std::optional<size_t> PositionOf(uint32_t index) const;
};

// Slurm's form: "0-9", "1,3,10-20:2%4".
Result<Array> ParseArray(std::string_view text);
// "0-3,7".
std::string FormatIndices(std::span<const uint32_t> indices);

// An element's byte in its array's record. These are stored.
namespace element {
// It has no record of its own.
inline constexpr char kUnstarted = 'W';
inline constexpr char kSkipped = 'X';
// It has one, and waits for its turn or for its release.
inline constexpr char kWaiting = 'w';
inline constexpr char kHeld = 'h';
// It counts against the limit.
inline constexpr char kActive = 'A';
inline constexpr char kSucceeded = 'S';
inline constexpr char kFailed = 'F';
inline constexpr char kCancelled = 'C';
inline constexpr std::string_view kReady = "Ww";
inline constexpr std::string_view kPending = "Wwh";
inline constexpr std::string_view kUnfinished = "WwhA";
}  // namespace element

struct ElementId {
  uint64_t array;
  uint32_t index;
};

// "17_3".
std::optional<ElementId> ParseElementId(std::string_view text);

}  // namespace muster::jobspec
