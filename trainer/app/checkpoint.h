#pragma once

#include <filesystem>

#include "parallel/group.h"

namespace trainer {

// It counts images, not steps, so that it means the same with another number of ranks.
struct Progress {
  // In all epochs so far.
  int64_t images = 0;
  int64_t steps = 0;
};

class Checkpoints {
 public:
  // `state` is all that changes in training. With no `dir` there are none.
  Checkpoints(std::filesystem::path dir, bool writes, std::vector<at::Tensor> state)
      : dir_(std::move(dir)), writes_(writes), state_(std::move(state)) {}

  void Save(Progress progress) const;
  // All ranks call it, and get the newest that any of them has.
  [[nodiscard]] Progress Resume(parallel::Group& group) const;

 private:
  [[nodiscard]] Progress Load() const;

  std::filesystem::path dir_;
  bool writes_;
  std::vector<at::Tensor> state_;
};

// In the format of torch.save. After a crash the file is the old one or the whole new one.
void SaveStateDict(const std::filesystem::path& path, const c10::Dict<std::string, at::Tensor>& state);

}  // namespace trainer
