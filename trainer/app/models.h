#pragma once

#include <torch/nn/module.h>

#include "app/data.h"

namespace trainer {

class Classifier : public torch::nn::Module {
 public:
  // From images to a score for each class.
  virtual at::Tensor Forward(at::Tensor images) = 0;
};

// Its parameters have the names that they have in the usual PyTorch code of that model.
std::shared_ptr<Classifier> MakeModel(const std::string& name, const Data& data, at::Device device);

}  // namespace trainer
