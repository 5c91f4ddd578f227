// The command line of muster-trainer. The help texts in options.cc explain the fields.
#pragma once

#include <cstdint>
#include <string>

namespace trainer {

struct Options {
  std::string model = "cnn";
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t image_size = 0;
  int64_t limit = 0;
  int64_t epochs = 1;
  int64_t batch_size = 64;
  int64_t global_batch = 0;
  double lr = 0.05;
  double momentum = 0.9;
  double weight_decay = 0;
  uint32_t seed = 0;
  int64_t bucket_kib = 1024;
  int64_t log_every = 100;
  int64_t checkpoint_every = 500;
  std::string checkpoint_dir;
  std::string output_dir;
  int64_t timeout_s = 600;

  bool bench = false;
  int64_t max_mib = 64;
  int64_t rounds = 10;
  std::string type = "fp32";
  bool skip_pairs = false;
};

// On --help or wrong usage, prints a message and exits the process.
Options ReadOptions(int argc, char** argv);

}  // namespace trainer
