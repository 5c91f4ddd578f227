// What workers and a reducer say to each other over TCP. Numbers are little-endian.
//
//   reducer: Challenge       worker: Greeting        reducer: a Frame of kind kWelcome
//   then, for each sum, worker: Request and its shard; reducer: the sum of that shard, in Frames of kind
//   kData
//
// A Frame of kind kError, with a sentence, can come in place of any other and is the last.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>

namespace reducer {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::array<char, 4> kMagic = {'M', 'R', 'D', '1'};
inline constexpr uint32_t kMaxWorkers = 4096;
inline constexpr uint32_t kMaxFrameBytes = 1 << 20;

enum class Type : uint32_t { kFloat32, kBfloat16, kFloat16 };
inline size_t SizeOf(Type type) { return type == Type::kFloat32 ? 4 : 2; }

struct Challenge {
  std::array<char, 4> magic = kMagic;
  std::array<unsigned char, 16> nonce{};
};

struct Greeting {
  uint32_t rank = 0;
  uint32_t workers = 0;
  // How long a sum may stand still.
  uint32_t timeout_ms = 0;
  // The HMAC-SHA256 of the nonce and the three numbers above, under the job's key.
  std::array<unsigned char, 32> proof{};
};

// All workers must send the same.
struct Request {
  uint64_t all_elements = 0;
  uint64_t shard_elements = 0;
  Type type = Type::kFloat32;
  uint32_t sequence = 0;

  bool operator==(const Request&) const = default;
};

struct Frame {
  enum Kind : uint32_t { kData, kError, kWelcome };

  Kind kind = kData;
  uint32_t bytes = 0;
};

// MUSTER_JOB_TOKEN. It throws if that is not set.
std::string JobKey();
Challenge MakeChallenge();
std::array<unsigned char, 32> Prove(const std::string& key, const Challenge& challenge,
                                    const Greeting& greeting);
bool IsProven(const std::string& key, const Challenge& challenge, const Greeting& greeting);

template <typename Message>
std::string BytesOf(const Message& message) {
  return {reinterpret_cast<const char*>(&message), sizeof(message)};
}

}  // namespace reducer
