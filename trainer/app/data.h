#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "app/options.h"

namespace trainer {

struct Split {
  // Of all its images.
  at::Tensor labels;
  // Those images, as bytes: number, height, width, channel. Any thread may call it.
  std::function<at::Tensor(const at::Tensor& indices)> load;
  // It reads files, so it is worth loading ahead.
  bool is_slow = false;
};

struct Data {
  Split train;
  Split test;
  int64_t classes = 0;
  // Height, width and channels.
  std::vector<int64_t> shape = {};
};

Data OpenData(const Options& options);

}  // namespace trainer
