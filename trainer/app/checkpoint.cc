#include "app/checkpoint.h"

#include <fcntl.h>
#include <torch/csrc/jit/serialization/export.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <unistd.h>

#include <fstream>
#include <span>

namespace trainer {
namespace {

constexpr int64_t kCheckpointFormat = 1;
constexpr const char* kCheckpointName = "checkpoint.pt";

void SyncPath(const std::filesystem::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = fd >= 0 && fsync(fd) == 0 ? 0 : errno;
  close(fd);
  if (error != 0 && error != EINVAL)
    throw std::runtime_error("cannot sync " + path.string() + ": " + std::strerror(error));
}

void WriteAtomically(const std::filesystem::path& path, const std::vector<char>& bytes) {
  std::filesystem::create_directories(path.parent_path());
  // Ranks on other nodes may write to the same directory.
  const std::filesystem::path draft = c10::str(path.string(), ".new", parallel::Variable("RANK"));
  std::ofstream file(draft, std::ios::binary);
  file.write(bytes.data(), std::ssize(bytes));
  file.close();
  if (!file) throw std::runtime_error("cannot write " + draft.string() + ": " + std::strerror(errno));
  SyncPath(draft);
  std::filesystem::rename(draft, path);
  SyncPath(path.parent_path());
}

}  // namespace

// pickle_save would add a tag of its type, for which torch.load refuses the file.
void SaveStateDict(const std::filesystem::path& path, const c10::Dict<std::string, at::Tensor>& state) {
  std::vector<char> pickled;
  torch::jit::Pickler pickler(
      [&](const char* data, size_t size) { pickled.insert(pickled.end(), data, data + size); }, nullptr,
      nullptr, nullptr, nullptr, false);
  pickler.protocol();
  pickler.pushIValue(state);
  pickler.stop();
  std::vector<char> bytes;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* data, size_t size) {
    bytes.insert(bytes.end(), static_cast<const char*>(data), static_cast<const char*>(data) + size);
    return size;
  });
  torch::jit::writeArchiveAndTensors("data", pickled.data(), pickled.size(), pickler.tensorData(), archive);
  archive.writeEndOfFile();
  WriteAtomically(path, bytes);
}

void Checkpoints::Save(Progress progress) const {
  if (dir_.empty() || !writes_) return;
  std::vector<at::Tensor> tensors = {at::tensor({kCheckpointFormat, progress.images, progress.steps})};
  for (const at::Tensor& tensor : state_) tensors.push_back(tensor.cpu());
  WriteAtomically(dir_ / kCheckpointName, torch::jit::pickle_save(tensors));
}

Progress Checkpoints::Load() const {
  const std::filesystem::path path = dir_ / kCheckpointName;
  if (dir_.empty() || !std::filesystem::exists(path)) return {};
  std::ifstream file(path, std::ios::binary);
  std::vector<at::Tensor> tensors;
  try {
    tensors = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}}).toTensorVector();
  } catch (const c10::Error&) {
    throw std::runtime_error(path.string() +
                             " is damaged, or not this program's; move it away to start afresh");
  }
  const auto is_alike = [](const at::Tensor& a, const at::Tensor& b) { return a.sizes() == b.sizes(); };
  if (tensors.empty() || tensors[0].numel() != 3 || tensors[0][0].item<int64_t>() != kCheckpointFormat ||
      !std::ranges::equal(std::span(tensors).subspan(1), state_, is_alike)) {
    throw std::runtime_error(path.string() +
                             " is of another model or release; use those, or move it away to start afresh");
  }
  for (size_t at = 0; at < state_.size(); ++at) state_[at].copy_(tensors[at + 1]);
  return {tensors[0][1].item<int64_t>(), tensors[0][2].item<int64_t>()};
}

Progress Checkpoints::Resume(parallel::Group& group) const {
  const Progress own = group.local_rank() == 0 || group.rank() == 0 ? Load() : Progress();
  const at::Tensor all = group.Gather(at::tensor({own.images, own.steps}));
  const auto newest = all.select(1, 0).argmax().item<int>();
  const Progress progress{all[newest][0].item<int64_t>(), all[newest][1].item<int64_t>()};
  if (progress.images == 0) return progress;
  for (const at::Tensor& tensor : state_) group.Broadcast(tensor, newest);
  return progress;
}

}  // namespace trainer
