#include "app/models.h"

#include <torch/nn/init.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

namespace trainer {
namespace {

namespace nn = torch::nn;

class Cnn : public Classifier {
 public:
  explicit Cnn(const Data& data)
      : conv1_(register_module("conv1", nn::Conv2d(data.shape[2], 20, 5))),
        conv2_(register_module("conv2", nn::Conv2d(20, 50, 5))),
        fc1_(register_module("fc1", nn::Linear(Shrunk(data.shape[0]) * Shrunk(data.shape[1]) * 50, 500))),
        fc2_(register_module("fc2", nn::Linear(500, data.classes))) {}

  // ReLU after pooling gives the same as before it, for a quarter of the work.
  at::Tensor Forward(at::Tensor x) override {
    x = at::max_pool2d(conv1_(x), 2).relu();
    x = at::max_pool2d(conv2_(x), 2).relu();
    return fc2_(fc1_(x.flatten(1)).relu_());
  }

 private:
  static int64_t Shrunk(int64_t side) {
    if (side < 16) throw std::runtime_error("the CNN needs images of at least 16 by 16");
    return ((side - 4) / 2 - 4) / 2;
  }

  nn::Conv2d conv1_;
  nn::Conv2d conv2_;
  nn::Linear fc1_;
  nn::Linear fc2_;
};

nn::Conv2d Convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  nn::Conv2d layer(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
  nn::init::kaiming_normal_(layer->weight, 0, torch::kFanOut, torch::kReLU);
  return layer;
}

class Residual : public nn::Module {
 public:
  Residual(int64_t in, int64_t out)
      : conv1_(register_module("conv1", Convolution(in, out, 3, out / in))),
        bn1_(register_module("bn1", nn::BatchNorm2d(out))),
        conv2_(register_module("conv2", Convolution(out, out, 3, 1))),
        bn2_(register_module("bn2", nn::BatchNorm2d(out))) {
    if (in != out)
      downsample_ =
          register_module("downsample", nn::Sequential(Convolution(in, out, 1, 2), nn::BatchNorm2d(out)));
  }

  // nn::Sequential calls it by this name.
  at::Tensor forward(const at::Tensor& x) {
    return bn2_(conv2_(bn1_(conv1_(x)).relu_())).add_(downsample_ ? downsample_->forward(x) : x).relu_();
  }

 private:
  nn::Conv2d conv1_;
  nn::BatchNorm2d bn1_;
  nn::Conv2d conv2_;
  nn::BatchNorm2d bn2_;
  nn::Sequential downsample_ = nullptr;
};

class ResNet18 : public Classifier {
 public:
  explicit ResNet18(const Data& data)
      : conv1_(register_module("conv1", Convolution(data.shape[2], 64, 7, 2))),
        bn1_(register_module("bn1", nn::BatchNorm2d(64))) {
    for (int64_t in = 64, out = 64; out <= 512; in = out, out *= 2) {
      layers_.push_back(register_module(c10::str("layer", layers_.size() + 1),
                                        nn::Sequential(Residual(in, out), Residual(out, out))));
    }
    fc_ = register_module("fc", nn::Linear(512, data.classes));
  }

  at::Tensor Forward(at::Tensor x) override {
    x = at::max_pool2d(bn1_(conv1_(x)).relu_(), 3, 2, 1);
    for (nn::Sequential& layer : layers_) x = layer->forward(x);
    return fc_(x.mean({2, 3}));
  }

 private:
  nn::Conv2d conv1_;
  nn::BatchNorm2d bn1_;
  std::vector<nn::Sequential> layers_;
  nn::Linear fc_ = nullptr;
};

}  // namespace

std::shared_ptr<Classifier> MakeModel(const std::string& name, const Data& data, at::Device device) {
  const auto model = name == "cnn" ? std::shared_ptr<Classifier>(std::make_shared<Cnn>(data))
                                   : std::make_shared<ResNet18>(data);
  model->to(device);
  // Convolutions and pooling are faster so, and it is how images are stored.
  for (const at::Tensor& parameter : model->parameters()) {
    if (parameter.dim() == 4) parameter.set_data(parameter.detach().clone(at::MemoryFormat::ChannelsLast));
  }
  return model;
}

}  // namespace trainer
