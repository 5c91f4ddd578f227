// Saves and resumes a training's state, and exports its model.
#pragma once

#include <filesystem>

#include "parallel/group.h"

namespace trainer {

// How far a training has got. The position in the data is counted in images, so that it means the same with
// another number of ranks.
struct Progress {
  // The images trained on so far, over all epochs and ranks.
  int64_t images = 0;
  int64_t steps = 0;
};

class Checkpoints {
 public:
  // `state` holds every tensor that training changes. Save writes only on ranks where `writes` is true. With
  // an empty `dir`, this rank reads and writes no checkpoint.
  Checkpoints(std::filesystem::path dir, bool writes, std::vector<at::Tensor> state)
      : dir_(std::move(dir)), writes_(writes), state_(std::move(state)) {}

  void Save(Progress progress) const;
  // All ranks must call this. Loads the newest checkpoint that any rank has into `state` on every rank.
  // Returns zero progress if there is none, and throws if the file is damaged or of another model.
  [[nodiscard]] Progress Resume(parallel::Group& group) const;

 private:
  [[nodiscard]] Progress Load() const;

  std::filesystem::path dir_;
  bool writes_;
  std::vector<at::Tensor> state_;
};

// Writes `state` in the format of torch.save. After a crash the file is the old one or the whole new one.
void SaveStateDict(const std::filesystem::path& path, const c10::Dict<std::string, at::Tensor>& state);

}  // namespace trainer
