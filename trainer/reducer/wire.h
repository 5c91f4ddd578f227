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
  // The number of workers in the job.
  uint32_t workers = 0;
  // How long a sum may make no progress before the reducer fails the session.
  uint32_t timeout_ms = 0;
  // The HMAC-SHA256 of the nonce and the three numbers above, under the job's key.
  std::array<unsigned char, 32> proof{};
};

// Announces one sum. All workers must send a reducer equal requests.
struct Request {
  uint64_t all_elements = 0;
  uint64_t shard_elements = 0;
  Type type = Type::kFloat32;
  uint32_t sequence = 0;

  bool operator==(const Request&) const = default;
};

// The header of a message from a reducer. `bytes` bytes of data or error text follow.
struct Frame {
  enum Kind : uint32_t { kData, kError, kWelcome };

  Kind kind = kData;
  uint32_t bytes = 0;
};

// The secret that workers and reducers share: the value of MUSTER_JOB_TOKEN. Throws if that is not set.
std::string JobKey();
Challenge MakeChallenge();
// Computes the value for Greeting::proof.
std::array<unsigned char, 32> Prove(const std::string& key, const Challenge& challenge,
                                    const Greeting& greeting);
bool IsProven(const std::string& key, const Challenge& challenge, const Greeting& greeting);

template <typename Message>
std::string BytesOf(const Message& message) {
  return {reinterpret_cast<const char*>(&message), sizeof(message)};
}

}  // namespace reducer
