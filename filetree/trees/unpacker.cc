#include "filetree/trees/unpacker.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <utility>

#include "filetree/trees/tree.h"

namespace muster::trees {
namespace {

// A zip's local file header, by section 4.3.7 of PKWARE's APPNOTE.
constexpr std::string_view kSignature = "PK\3\4";
constexpr size_t kHeaderBytes = 30;
constexpr size_t kMethodAt = 8;
constexpr size_t kPackedSizeAt = 18;
constexpr size_t kNameSizeAt = 26;
constexpr size_t kExtraSizeAt = 28;
// The largest data descriptor, which may lie between a file and the next header.
constexpr size_t kLargestGap = 24;

uint64_t NumberAt(std::string_view bytes, size_t at, size_t size) {
  uint64_t number = 0;
  while (size-- > 0) number = number << 8 | static_cast<unsigned char>(bytes[at + size]);
  return number;
}

std::string_view Take(std::string_view& input, uint64_t most) {
  const std::string_view taken = input.substr(0, most);
  input.remove_prefix(taken.size());
  return taken;
}

void EndStream(z_stream* stream) {
  inflateEnd(stream);
  delete stream;
}

}  // namespace

Unpacker::Unpacker(Packing packing)
    : packing_(packing),
      state_(packing == Packing::kZip    ? State::kHeader
             : packing == Packing::kGzip ? State::kInflating
                                         : State::kCopying),
      stream_(new z_stream(), EndStream) {
  constexpr int kWithGzipHeader = 16;
  if (inflateInit2(stream_.get(), packing == Packing::kGzip ? MAX_WBITS + kWithGzipHeader : -MAX_WBITS) !=
      Z_OK)
    state_ = State::kEnded;
}

void Unpacker::Feed(std::string_view& input, std::vector<std::string>& blobs, size_t most) {
  while (!input.empty() && blobs.size() < most) {
    bool has_ended = false;
    switch (state_) {
      case State::kHeader:
        ReadHeader(input);
        break;
      case State::kSkipping:
        skip_ -= Take(input, skip_).size();
        if (skip_ == 0) state_ = after_skip_;
        break;
      case State::kCopying:
        has_ended = Copy(input);
        break;
      case State::kInflating:
        has_ended = Inflate(input);
        break;
      case State::kEnded:
        input = {};
    }
    if (blob_.size() == kBlobBytes || (has_ended && blob_.size() >= kLeastBytes))
      blobs.push_back(std::exchange(blob_, {}));
    if (!has_ended) continue;
    blob_.clear();
    state_ = packing_ == Packing::kZip ? State::kHeader : State::kEnded;
  }
}

void Unpacker::ReadHeader(std::string_view& input) {
  const size_t start = header_.find(kSignature);
  const size_t wanted = start == std::string::npos ? kLargestGap + kSignature.size() : start + kHeaderBytes;
  header_ += Take(input, wanted - header_.size());
  if (header_.size() < wanted) return;
  if (start == std::string::npos) {
    if (header_.find(kSignature) == std::string::npos) state_ = State::kEnded;
    return;
  }
  const std::string header = std::exchange(header_, {}).substr(start);
  const uint64_t method = NumberAt(header, kMethodAt, 2);
  left_ = NumberAt(header, kPackedSizeAt, 4);
  skip_ = NumberAt(header, kNameSizeAt, 2) + NumberAt(header, kExtraSizeAt, 2);
  after_skip_ = method == Z_DEFLATED ? State::kInflating : method == 0 ? State::kCopying : State::kEnded;
  state_ = State::kSkipping;
}

bool Unpacker::Copy(std::string_view& input) {
  const std::string_view taken = Take(input, std::min<uint64_t>(left_, kBlobBytes - blob_.size()));
  blob_ += taken;
  left_ -= taken.size();
  return left_ == 0;
}

bool Unpacker::Inflate(std::string_view& input) {
  constexpr size_t kStep = size_t{64} << 10;
  const size_t before = blob_.size();
  blob_.resize(std::min(before + kStep, kBlobBytes));
  const size_t offered = std::min(input.size(), kStep);
  stream_->next_in = reinterpret_cast<const Bytef*>(input.data());
  stream_->avail_in = offered;
  stream_->next_out = reinterpret_cast<Bytef*>(blob_.data() + before);
  stream_->avail_out = blob_.size() - before;
  const int result = inflate(stream_.get(), Z_NO_FLUSH);
  input.remove_prefix(offered - stream_->avail_in);
  blob_.resize(blob_.size() - stream_->avail_out);
  if (result == Z_STREAM_END) return inflateReset(stream_.get()) == Z_OK;
  if (result != Z_OK) state_ = State::kEnded;
  return false;
}

}  // namespace muster::trees
