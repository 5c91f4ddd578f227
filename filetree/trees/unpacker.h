// Tells, from the start of an archive, which blobs its files will have once they are unpacked.
#pragma once

#include <memory>
#include <string>
#include <vector>

struct z_stream_s;

namespace muster::trees {

enum class Packing { kNone, kGzip, kZip };

// The result is a forecast: checksums and a zip's directory are not read. Where the input is damaged, or uses
// a method other than deflate, the blobs end without an error.
class Unpacker {
 public:
  // A file's last blob is left out if it is smaller than this.
  static constexpr size_t kLeastBytes = size_t{64} << 10;

  explicit Unpacker(Packing packing);

  // Takes bytes from the start of `input`, and adds each blob that they complete to `blobs`. Returns early
  // once `blobs` has `most`.
  void Feed(std::string_view& input, std::vector<std::string>& blobs, size_t most);

 private:
  enum class State { kHeader, kSkipping, kCopying, kInflating, kEnded };

  void ReadHeader(std::string_view& input);
  // These return whether the file has ended.
  bool Copy(std::string_view& input);
  bool Inflate(std::string_view& input);

  Packing packing_;
  State state_;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  // What has come of a zip's local header.
  std::string header_;
  // The bytes that are left to skip, and the state after those.
  uint64_t skip_ = 0;
  State after_skip_ = State::kEnded;
  // The bytes that are left of a file that is not compressed.
  uint64_t left_ = UINT64_MAX;
  std::string blob_;
};

}  // namespace muster::trees
