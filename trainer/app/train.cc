#include "app/train.h"

#include <ATen/CPUGeneratorImpl.h>
#include <torch/utils.h>

#include <csignal>
#include <future>

#include "app/checkpoint.h"
#include "app/models.h"
#include "parallel/data_parallel.h"
#include "parallel/reducers.h"

namespace trainer {
namespace {

using Stopwatch = std::chrono::steady_clock;

volatile std::sig_atomic_t stop_signal = 0;

class Training {
 public:
  Training(const Options& options, parallel::Group& group)
      : options_(options),
        group_(group),
        data_(OpenData(options)),
        model_(MakeModel(options.model, data_, group.device())),
        parallel_(*model_, group, parallel::ConnectToReducers(group), 2, options.bucket_kib << 10),
        velocity_(at::zeros_like(parallel_.weights())),
        checkpoints_(options.checkpoint_dir.empty() ? parallel::Variable("MUSTER_CHECKPOINT_DIR")
                                                    : options.checkpoint_dir,
                     options.checkpoint_dir.empty() ? group.rank() == 0 : group.local_rank() == 0, State()),
        images_(data_.train.labels.size(0)),
        batch_(options.global_batch > 0 ? options.global_batch : options.batch_size * group.size()),
        loss_sum_(at::zeros({}, velocity_.options())) {
    if (std::min(images_, batch_) < group.size())
      throw std::runtime_error("there are more ranks than images in a batch");
    const at::Tensor plans =
        group.Gather(at::tensor({images_, batch_, options.epochs, int64_t{options.seed}}));
    if (!plans.eq(plans[0]).all().item<bool>())
      throw std::runtime_error("the ranks differ in their data, batch, epochs or seed");
  }

  int Run() {
    progress_ = checkpoints_.Resume(group_);
    Say("training %s on %ld images with %d rank%s, over %s", options_.model.c_str(), images_, group_.size(),
        group_.size() > 1 ? "s" : "",
        parallel::Variable("MUSTER_REDUCERS").empty() ? group_.backend().c_str() : "reducers");
    if (progress_.steps > 0) Say("resuming after step %ld", progress_.steps);
    for (const int number : {SIGTERM, SIGUSR1}) std::signal(number, [](int signal) { stop_signal = signal; });
    const bool has_finished = progress_.images >= options_.epochs * images_;
    while (progress_.images < options_.epochs * images_) {
      if (!TrainEpoch()) {
        Say("saved step %ld, and stopping", progress_.steps);
        // Rank 0 must not be taken down with its peers before it has saved.
        group_.Barrier();
        return 128 + SIGTERM;
      }
      if (progress_.images == options_.epochs * images_) Export();
      Evaluate();
    }
    if (has_finished) {
      Export();
      Evaluate();
    }
    return 0;
  }

 private:
  struct Batch {
    at::Tensor images;
    at::Tensor labels;
  };

  template <typename... Values>
  void Say(const char* format, Values... values) const {
    if (group_.rank() != 0) return;
    std::printf(format, values...);
    std::putchar('\n');
    std::fflush(stdout);
  }

  [[nodiscard]] std::vector<at::Tensor> State() const {
    std::vector<at::Tensor> state = model_->buffers();
    state.insert(state.end(), {parallel_.weights(), velocity_});
    return state;
  }

  [[nodiscard]] Batch Load(const Split& split, const at::Tensor& indices) const {
    const at::Tensor bytes = split.load(indices).to(group_.device()).permute({0, 3, 1, 2});
    at::Tensor images =
        at::empty(bytes.sizes(), velocity_.options(), at::MemoryFormat::ChannelsLast).copy_(bytes);
    return {images.mul_(2.0 / 255).sub_(1), split.labels.index_select(0, indices).to(group_.device())};
  }

  // What remains of the epoch. A last batch that would leave a rank without two images joins the one before.
  [[nodiscard]] std::vector<at::Tensor> PlanEpoch() const {
    const auto random = at::make_generator<at::CPUGeneratorImpl>(options_.seed * uint64_t{1'000'003} +
                                                                 progress_.images / images_);
    const at::Tensor order = at::randperm(images_, random, at::kLong).slice(0, progress_.images % images_);
    std::vector<at::Tensor> batches = order.split(batch_);
    if (batches.size() > 1 && batches.back().size(0) < std::min<int64_t>(2 * group_.size(), batch_)) {
      batches.pop_back();
      batches.back() = order.slice(0, (std::ssize(batches) - 1) * batch_);
    }
    return batches;
  }

  // False if a rank has been told to stop.
  bool TrainEpoch() {
    model_->train();
    const std::vector<at::Tensor> batches = PlanEpoch();
    const auto load = [&](size_t at) {
      return std::async(
          data_.train.is_slow ? std::launch::async : std::launch::deferred,
          [this, &batches, at] { return Load(data_.train, parallel::ShardOf(batches[at], group_)); });
    };
    std::future<Batch> next = load(0);
    reported_ = progress_;
    reported_at_ = Stopwatch::now();
    for (size_t at = 0; at < batches.size(); ++at) {
      const Batch batch = next.get();
      if (at + 1 < batches.size()) next = load(at + 1);
      const bool stops = Step(batch, batches[at].size(0));
      const bool is_last = stops || at + 1 == batches.size();
      if (is_last || progress_.steps % options_.checkpoint_every == 0) checkpoints_.Save(progress_);
      if (is_last || progress_.steps % options_.log_every == 0) Report();
      if (stops) return false;
    }
    return true;
  }

  bool Step(const Batch& batch, int64_t all_images) {
    // Looking at the GPU's memory makes the CPU wait for it.
    const int64_t look_every = group_.device().is_cpu() ? 1 : 10;
    const at::Tensor loss =
        at::cross_entropy_loss(model_->Forward(batch.images), batch.labels, {}, at::Reduction::Sum);
    // The wish to stop travels with the gradients, so all ranks stop after the same step.
    const at::Tensor sums = BackwardOrSave(
        loss / all_images, at::stack({loss.detach(), at::full({}, stop_signal, loss.options())}));
    const torch::NoGradGuard no_gradients;
    const double done = (static_cast<double>(progress_.images) + static_cast<double>(all_images) / 2) /
                        static_cast<double>(options_.epochs * images_);
    const double rate = options_.lr * std::min(done / 0.05, (1 - done) / 0.95);
    at::add_out(velocity_, parallel_.gradients(), velocity_, options_.momentum);
    if (options_.weight_decay > 0) velocity_.add_(parallel_.weights(), options_.weight_decay);
    parallel_.weights().sub_(velocity_, rate);
    loss_sum_.add_(sums[0]);
    progress_ = {progress_.images + all_images, progress_.steps + 1};
    return progress_.steps % look_every == 0 && sums[1].item<float>() > 0;
  }

  // If a peer or a reducer has gone, the weights are still those of the last whole step.
  at::Tensor BackwardOrSave(const at::Tensor& loss, const at::Tensor& extras) {
    try {
      return parallel_.Backward(loss, extras);
    } catch (const std::exception&) {
      if (group_.device().is_cpu() && progress_.steps > 0) checkpoints_.Save(progress_);
      throw;
    }
  }

  void Report() {
    const auto images = static_cast<double>(progress_.images - std::exchange(reported_, progress_).images);
    const double loss = loss_sum_.item<double>() / images;
    const std::chrono::duration<double> taken =
        Stopwatch::now() - std::exchange(reported_at_, Stopwatch::now());
    Say("step=%ld loss=%.4f samples_per_second=%.0f", progress_.steps, loss, images / taken.count());
    loss_sum_.zero_();
  }

  void Evaluate() {
    const torch::NoGradGuard no_gradients;
    model_->eval();
    parallel_.BroadcastBuffers(0);
    const int64_t count = data_.test.labels.size(0);
    const at::Tensor sums = at::zeros({2}, velocity_.options().dtype(at::kDouble));
    for (const at::Tensor& indices :
         parallel::ShardOf(at::arange(count), group_).split(std::max<int64_t>(batch_ / group_.size(), 16))) {
      if (indices.numel() == 0) continue;
      const Batch batch = Load(data_.test, indices);
      const at::Tensor scores = model_->Forward(batch.images);
      sums[0] += at::cross_entropy_loss(scores, batch.labels, {}, at::Reduction::Sum);
      sums[1] += scores.argmax(1).eq(batch.labels).sum();
    }
    group_.StartSum(sums)();
    Say("epoch=%ld test_loss=%.4f accuracy=%.4f", progress_.images / images_,
        (sums[0] / count).item<double>(), (sums[1] / count).item<double>());
  }

  void Export() const {
    if (group_.rank() != 0 || options_.output_dir.empty()) return;
    c10::Dict<std::string, at::Tensor> state;
    for (const auto& named : {model_->named_parameters(), model_->named_buffers()}) {
      for (const auto& item : named)
        state.insert(item.key(), item.value().detach().cpu().clone(at::MemoryFormat::Contiguous));
    }
    SaveStateDict(std::filesystem::path(options_.output_dir) / "model.pt", state);
  }

  const Options& options_;
  parallel::Group& group_;
  Data data_;
  std::shared_ptr<Classifier> model_;
  parallel::DataParallel parallel_;
  at::Tensor velocity_;
  Checkpoints checkpoints_;
  // In an epoch, and in a step of all ranks.
  int64_t images_;
  int64_t batch_;
  Progress progress_;
  // Since the last report.
  at::Tensor loss_sum_;
  Progress reported_;
  Stopwatch::time_point reported_at_;
};

}  // namespace

int Train(const Options& options, parallel::Group& group) {
  // Only rank 0's count. That the others differ shows whether the ranks really work together.
  at::manual_seed(uint64_t{options.seed} + group.rank());
  return Training(options, group).Run();
}

}  // namespace trainer
