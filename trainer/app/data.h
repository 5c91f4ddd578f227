// Opens the images that the trainer learns from and is evaluated on.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "app/options.h"

namespace trainer {

// The training part or the test part of a data set.
struct Split {
  // The class of each image.
  at::Tensor labels;
  // Returns the images at `indices` as bytes, with the dimensions image, height, width, channel. Any thread
  // may call it.
  std::function<at::Tensor(const at::Tensor& indices)> load;
  // `load` reads files, so it is worth calling ahead on another thread.
  bool is_slow = false;
};

struct Data {
  Split train;
  Split test;
  int64_t classes = 0;
  // The height, width and channels of every image.
  std::vector<int64_t> shape = {};
};

Data OpenData(const Options& options);

}  // namespace trainer
