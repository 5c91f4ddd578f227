#include "app/options.h"

#include <CLI/CLI.hpp>

namespace trainer {

Options ReadOptions(int argc, char** argv) {
  Options options;
  CLI::App app("Trains an image classifier on all ranks of a job, or alone.", "muster-trainer");
  app.option_defaults()->always_capture_default();
  const auto add = [](CLI::App& to, const char* name, auto& value, auto min, auto max, const char* help) {
    // Written so, a NaN is refused too.
    const auto check = [=](const std::string& text) {
      const double number = std::strtod(text.c_str(), nullptr);
      return number >= min && number <= max ? ""
                                            : "'" + text + "' is not from " + CLI::detail::to_string(min) +
                                                  " to " + CLI::detail::to_string(max);
    };
    return to.add_option(name, value, help)->check(check);
  };
  app.add_option("--model", options.model, "The network")
      ->transform(CLI::IsMember({"cnn", "resnet18"}, CLI::ignore_case));
  app.add_option("--data", options.data,
                 "A directory with IDX files, or with train/CLASS/ and val/CLASS/; or 'synthetic'");
  add(app, "--image-size", options.image_size, 0, 2048,
      "The side to which images are cropped and scaled; 0 is 224 for folders, and 28 if synthetic");
  add(app, "--limit", options.limit, 0, 1'000'000'000,
      "Use only so many images to train, and to evaluate; 0 is all");
  add(app, "--epochs", options.epochs, 1, 100'000, "Passes over the data");
  CLI::Option* each =
      add(app, "--batch-size", options.batch_size, 1, 65'536, "Images for each rank in a step");
  add(app, "--global-batch", options.global_batch, 0, 16'777'216,
      "Images for all ranks together, however many they are")
      ->excludes(each);
  add(app, "--lr", options.lr, 0, 100,
      "SGD's highest learning rate, which it reaches after 5% and then lowers to 0");
  add(app, "--momentum", options.momentum, 0, 1, "SGD's momentum");
  add(app, "--weight-decay", options.weight_decay, 0, 1, "SGD's weight decay");
  app.add_option("--seed", options.seed, "For the first weights and the order of the images");
  add(app, "--bucket-kib", options.bucket_kib, 1, 1 << 20, "Gradients leave when there are this many");
  add(app, "--log-every", options.log_every, 1, 1'000'000'000, "Steps between reports of the loss");
  add(app, "--checkpoint-every", options.checkpoint_every, 1, 1'000'000'000, "Steps between checkpoints");
  app.add_option("--checkpoint-dir", options.checkpoint_dir,
                 "Where every node keeps one, in place of rank 0's MUSTER_CHECKPOINT_DIR");
  app.add_option("--output-dir", options.output_dir, "Where model.pt goes")->envname("MUSTER_OUTPUT_DIR");
  add(app, "--timeout", options.timeout_s, 1, 86'400, "Seconds to wait for a peer");

  CLI::App& bench =
      *app.add_subcommand("bench", "Measure all-reduce, and the link of each pair of nodes")->fallthrough();
  add(bench, "--max-mib", options.max_mib, 1, 4096, "The largest message");
  add(bench, "--rounds", options.rounds, 1, 10'000, "Times are medians of so many");
  bench.add_option("--type", options.type, "What is summed")
      ->transform(CLI::IsMember({"fp32", "bf16", "fp16"}, CLI::ignore_case));
  bench.add_flag("--no-pairs", options.skip_pairs, "Leave out the pairs");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  options.bench = bench.parsed();
  return options;
}

}  // namespace trainer
