// The layout of the store's keys, and helpers that read and parse records from the database.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "scheduler/store/database.h"

namespace muster::store {

inline constexpr const char* kFormatKey = "format";
inline constexpr const char* kReleaseKey = "release";
inline constexpr const char* kPositionKey = "position";
inline constexpr const char* kClusterKey = "cluster";
inline constexpr const char* kAuthorityKey = "authority";
inline constexpr const char* kKeyIdKey = "key";
// It exists while some records may be in the clear.
inline constexpr const char* kUnsealedKey = "unsealed";
inline constexpr const char* kRightsKey = "rights";
inline constexpr const char* kHooksKey = "hooks";
inline constexpr const char* kConfigKey = "config";
inline constexpr size_t kNumberBytes = 8;

// Encodes `value` for use in a key. Big-endian, so that keys sort as the numbers do.
inline std::string Number(uint64_t value) {
  std::string bytes(kNumberBytes, '\0');
  for (size_t i = kNumberBytes; i-- > 0; value >>= 8) bytes[i] = static_cast<char>(value & 0xFF);
  return bytes;
}

// Decodes the Number that `key` ends with.
inline uint64_t TrailingNumber(std::string_view key) {
  uint64_t value = 0;
  for (const char byte : key.substr(key.size() - kNumberBytes)) {
    value = value << 8 | static_cast<unsigned char>(byte);
  }
  return value;
}

inline std::string JobKey(uint64_t job) { return "job/" + Number(job); }
inline std::string UnfinishedKey(uint64_t job) { return "unfinished/" + Number(job); }
// Its value is one of these letters, the cluster's uptime at the job's end, and the time of that end. Older
// values lack the uptime, and the letter of a job without files.
inline constexpr char kWithoutFiles = '-';
inline constexpr char kWithFiles = 'f';
inline constexpr char kWithoutLogs = 'x';
inline std::string FinishedKey(uint64_t job) { return "finished/" + Number(job); }
inline std::string PayloadKey(uint64_t job) { return "payload/" + Number(job); }
inline std::string RemovalKey(uint64_t job) { return "removal/" + Number(job); }
inline std::string TombstoneKey(uint64_t job) { return "tombstone/" + Number(job); }
inline constexpr const char* kMarkPrefix = "mark/";
inline std::string EventKey(uint64_t sequence) { return "event/" + Number(sequence); }
inline std::string AuditKey(uint64_t sequence) { return "audit/" + Number(sequence); }
inline std::string AttemptPrefix(uint64_t job) { return "attempt/" + Number(job); }
inline std::string HistoryPrefix(uint64_t job) { return "history/" + Number(job); }
inline std::string NamePrefix(const std::string& user, const std::string& name) {
  return "name/" + user + '\0' + name + '\0';
}
inline std::string SecretPrefix(const std::string& user) { return "secret/" + user + '\0'; }
inline std::string DataSetPrefix(const std::string& owner) { return "data/" + owner + '\0'; }
inline std::string TreesPrefix(const std::string& user) { return "trees/" + user + '\0'; }
// The job id is inverted, so that the newest job of a name comes first.
inline std::string NameKey(const std::string& user, const std::string& name, uint64_t job) {
  return NamePrefix(user, name) + Number(~job);
}

inline std::string StepsPrefix(uint64_t job) { return "step/" + Number(job); }
inline std::string StepKey(uint64_t job, uint32_t attempt, uint32_t number) {
  return StepsPrefix(job) + Number(uint64_t{attempt} << 32 | number);
}
inline std::string ExperimentKey(uint64_t id) { return "experiment/" + Number(id); }
inline std::string OwnedPrefix(const std::string& user) { return "owned/" + user + '\0'; }
inline std::string TrialsPrefix(uint64_t experiment) { return "trial/" + Number(experiment); }
inline constexpr const char* kUsagePrefix = "usage/";
inline std::string ElementsPrefix(uint64_t array) { return "element/" + Number(array); }

template <typename Message>
Result<Message> Parse(std::string_view bytes) {
  Message message;
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return message;
  return Error{ErrorCode::kFailed, "the store has a damaged " + message.GetTypeName()};
}

template <typename Message>
Result<Message> Get(const Database& db, const std::string& key) {
  MUSTER_ASSIGN(const std::string value, db.Get(key));
  return Parse<Message>(value);
}

// The keys that start with `prefix`; at most `limit` of them.
struct Range {
  std::string prefix;
  // What follows the prefix in the first key of interest.
  std::string from = {};
  size_t limit = SIZE_MAX;
};

// Calls `visit` with each key and value of `range`, in key order. Stops at the first error, and returns it.
inline Status Scan(const Database& db, const Range& range,
                   const std::function<Status(std::string_view, std::string_view)>& visit) {
  Status visited;
  size_t seen = 0;
  if (range.limit == 0) return {};
  const Database::Scan scan =
      db.MakeScan({range.prefix + range.from, range.prefix + std::string(kNumberBytes + 1, '\xFF')});
  MUSTER_TRY(scan([&](std::string_view key, std::string_view value) {
    visited = visit(key, value);
    return visited.ok() && ++seen < range.limit;
  }));
  return visited;
}

template <typename Message>
Result<std::vector<Message>> List(const Database& db, const Range& range) {
  std::vector<Message> messages;
  MUSTER_TRY(Scan(db, range, [&](std::string_view, std::string_view value) -> Status {
    MUSTER_ASSIGN(messages.emplace_back(), Parse<Message>(value));
    return {};
  }));
  return messages;
}

// The TrailingNumber of each key in `range`.
inline Result<std::vector<uint64_t>> ListNumbers(const Database& db, const Range& range) {
  std::vector<uint64_t> numbers;
  MUSTER_TRY(Scan(db, range, [&](std::string_view key, std::string_view) {
    numbers.push_back(TrailingNumber(key));
    return Status();
  }));
  return numbers;
}

}  // namespace muster::store
