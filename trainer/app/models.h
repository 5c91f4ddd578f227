// The networks that the trainer offers: a small CNN and ResNet-18.
#pragma once

#include <torch/nn/module.h>

#include "app/data.h"

namespace trainer {

class Classifier : public torch::nn::Module {
 public:
  // Returns a score for each image and class.
  virtual at::Tensor Forward(at::Tensor images) = 0;
};

// `name` is "cnn" or "resnet18". The parameters are named as in the usual PyTorch code of that model.
std::shared_ptr<Classifier> MakeModel(const std::string& name, const Data& data, at::Device device);

}  // namespace trainer
