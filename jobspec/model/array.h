// Job arrays: their lists of indices, and the states and ids of their elements.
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
  // Ascending, without repeats.
  std::vector<uint32_t> indices;
  // How many elements may run at once. 0 means no limit.
  uint32_t limit = 0;

  // Where `index` is in `indices`, if it is there.
  [[nodiscard]] std::optional<size_t> PositionOf(uint32_t index) const;
};

// Parses Slurm's form: "0-9", or "1,3,10-20:2%4" with a step of 2 and a limit of 4.
Result<Array> ParseArray(std::string_view text);
// Writes ascending indices as ranges: "0-3,7".
std::string FormatIndices(std::span<const uint32_t> indices);

// An array's record has one byte for the state of each element. The bytes are stored on disk, so their values
// must not change.
namespace element {
// An element that has no job record of its own: it has yet to start, or was cancelled before starting.
inline constexpr char kUnstarted = 'W';
inline constexpr char kSkipped = 'X';
// An element that has a job record, and waits for its turn or to be released.
inline constexpr char kWaiting = 'w';
inline constexpr char kHeld = 'h';
// An element that counts against the array's limit.
inline constexpr char kActive = 'A';
inline constexpr char kSucceeded = 'S';
inline constexpr char kFailed = 'F';
inline constexpr char kCancelled = 'C';
// Sets of the states above.
inline constexpr std::string_view kReady = "Ww";
inline constexpr std::string_view kPending = "Wwh";
inline constexpr std::string_view kUnfinished = "WwhA";
}  // namespace element

struct ElementId {
  uint64_t array;
  uint32_t index;
};

// Parses "17_3", which is index 3 of array 17.
std::optional<ElementId> ParseElementId(std::string_view text);

}  // namespace muster::jobspec
