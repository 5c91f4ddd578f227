#include "scheduler/metrics/stream.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/text.h"
#include "joblog/log_lines.h"

namespace muster::metrics {
namespace {

using Pass = pb::StreamState::Pass;

// Cut, a longer line might end in half a number.
constexpr size_t kMaxScannedBytes = size_t{64} << 10;
constexpr int kMaxBars = 16;
constexpr uint64_t kMaxStreams = 8;

bool Has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// If not, no line that lies wholly in `text` has a metric, or bears on how later lines are read.
bool MayMatter(std::string_view text) {
  return std::ranges::any_of(
      std::array{"=", "{", "\r", "|", "]\t", "Epoch ", "/step", "File \"", "Warning: "},
      [&](const char* sign) { return Has(text, sign); });
}

Position PositionOf(const Pass& pass) {
  return {pass.has_step() ? std::optional(pass.step()) : std::nullopt,
          pass.has_epoch() ? std::optional(pass.epoch()) : std::nullopt};
}

// Reads the text between two line ends, each of which is a line feed or a carriage return.
class SegmentReader {
 public:
  SegmentReader(const Stream::Sink& sink, pb::StreamState& state, uint32_t stream)
      : sink_(sink), state_(state), stream_(stream) {}

  // `end` is 0 if the segment may go on.
  void Read(std::string_view raw, char end, bool is_file) {
    const std::string clean = Has(raw, "\x1b") || Has(raw, "\b") ? CleanLine(raw, Colour::kDrop) : "";
    std::string_view text = clean.empty() ? raw : clean;
    TakeRank(text);
    const bool was_redrawn = state_.redraws();
    state_.set_redraws(raw.ends_with('\b'));
    // Keras goes on with its epoch's bar after a callback has printed a line.
    if (raw.starts_with('\b')) EndPass(*state_.mutable_keras_evaluation());
    if (!is_file && (IsSource(text) || ReadKeras(text, was_redrawn))) return;
    if (!is_file) TakeTqdm(text);
    if (end != 0) ReadLine(text, end, is_file);
  }

 private:
  // `torchrun --tee` starts each line with a prefix such as "[default1]:", and PyTorch with "[rank1]:".
  void TakeRank(std::string_view& text) {
    static const RE2 prefix(R"(\[(?:default|rank)(\d{1,6})\]:)");
    re2::StringPiece rest(text.data(), text.size());
    for (uint32_t rank = 0; rest.starts_with("[") && RE2::Consume(&rest, prefix, &rank);)
      rank_ = std::max(rank_, rank);
    text = {rest.data(), rest.size()};
  }

  // Python quotes a line of the program below each frame of a traceback, and below a warning.
  bool IsSource(std::string_view text) {
    const bool is_source = state_.expects_source() && text.starts_with("  ") && !Has(text, "File \"");
    state_.set_expects_source((is_source && text.starts_with("    ")) || Has(text, "  File \"") ||
                              Has(text, "Warning: "));
    return is_source && !sink_.scanner.has_patterns();
  }

  void Add(std::string_view name, double value, const Position& position, uint64_t pass) {
    if (auto& ranks = *state_.mutable_ranks(); rank_ != 0) {
      if (ranks.size() < kMaxNames) ranks.insert({std::string(name), rank_});
      if (const auto owner = ranks.find(std::string(name)); owner == ranks.end() || owner->second != rank_)
        return;
    }
    sink_.series.Add({name, value, position, sink_.micros, sink_.attempt,
                      rank_ == 0 ? pb::SeriesState::OUTPUT : pb::SeriesState::OTHER_RANK, pass});
  }

  void EndPass(Pass& pass) {
    if (pass.number() != 0) sink_.series.EndPass(pass.number());
    pass.Clear();
  }

  void BeginPass(Pass& pass, const Position& position) {
    EndPass(pass);
    state_.set_last_pass(state_.last_pass() + 1);
    pass.set_number(state_.last_pass() * kMaxStreams + stream_);
    if (position.step) pass.set_step(*position.step);
    if (position.epoch) pass.set_epoch(*position.epoch);
  }

  // Keras prints "Epoch 2/5", and then one bar. A further bar is that of `evaluate`.
  bool ReadKeras(std::string_view text, bool was_redrawn) {
    static const RE2 heading(R"(Epoch (\d{1,9})/\d+\s*)");
    static const RE2 drawing(R"(^\s*\d+/(?:\d+|Unknown) .*(?:s/step|s/epoch|ETA: \S+)( - .*))");
    if (sink_.scanner.has_patterns()) return false;
    const re2::StringPiece line(text.data(), text.size());
    Pass& epoch = *state_.mutable_keras_epoch();
    Pass& evaluation = *state_.mutable_keras_evaluation();
    if (double number = 0; text.starts_with("Epoch ") && RE2::FullMatch(line, heading, &number)) {
      EndPass(evaluation);
      BeginPass(epoch, {.epoch = number});
      return true;
    }
    std::string values;
    if (!Has(text, " - ") || !RE2::PartialMatch(line, drawing, &values)) return false;
    if (!was_redrawn && epoch.done() > 0) BeginPass(evaluation, {});
    // `fit` prints no heading for a single epoch, so the first bar is taken for an epoch's.
    if (epoch.number() == 0) BeginPass(epoch, {});
    epoch.set_done(1);
    const bool evaluates = evaluation.number() != 0;
    const Pass& pass = evaluates ? evaluation : epoch;
    for (const auto& [name, value] : ReadKerasValues(values).values)
      Add(evaluates ? "eval_" + name : name, value, PositionOf(pass), pass.number());
    return true;
  }

  // Returns the bar's current pass, which is then the last of the state's.
  Pass& FindBar(const std::string& bar) {
    auto& bars = *state_.mutable_bars();
    const auto found = std::find_if(bars.pointer_begin(), bars.pointer_end(),
                                    [&](const Pass* pass) { return pass->bar() == bar; });
    if (found == bars.pointer_end() && bars.size() < kMaxBars) {
      bars.Add();
    } else {
      const auto chosen = found == bars.pointer_end() ? bars.pointer_begin() : found;
      std::rotate(chosen, chosen + 1, bars.pointer_end());
    }
    for (Pass& other : bars) other.set_was_interrupted(other.was_interrupted() || &other != &*bars.rbegin());
    return *bars.rbegin();
  }

  // Takes a drawing such as "Epoch 2:  50%|##  | 8/16 [00:01<00:01, 8it/s, loss=0.5]" off the front of
  // `text`.
  void TakeTqdm(std::string_view& text) {
    static const RE2 counter(R"((\d+(?:\.\d+)?)([kMG]?)(?:/(\S+)|[A-Za-z]*) \[\d+(?::\d\d)+[<,][^\]]*\])");
    std::array<re2::StringPiece, 4> parts;
    if (!Has(text, " [") || !counter.Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED,
                                           parts.data(), parts.size()))
      return;
    const std::string_view drawing = text.substr(0, parts[0].data() + parts[0].size() - text.data());
    text.remove_prefix(drawing.size());
    const double done =
        std::strtod(std::string(parts[1]).c_str(), nullptr) *
        (parts[2].empty() ? 1 : std::pow(1000, 1 + std::string_view("kMG").find(parts[2][0])));
    const std::string_view label =
        drawing.substr(0, std::min<size_t>(drawing.find('|'), parts[0].data() - drawing.data()));
    std::string bar;
    std::ranges::copy_if(label.substr(0, kMaxMetricNameBytes), std::back_inserter(bar),
                         [](unsigned char c) { return std::isalpha(c) != 0; });
    bar += std::string(parts[3].substr(0, kMaxMetricNameBytes)) + "@" + std::to_string(rank_);

    const std::vector<Reading> readings = sink_.scanner.Scan(drawing, false);
    Position position = readings.empty() ? PositionIn(label) : readings[0].position;
    static const RE2 of_epochs(R"((?i)^\s*epochs?\W*(\d+%|$)|epochs?/s|s/epoch)");
    const bool counts_epochs = position == Position() && (RE2::PartialMatch(std::string(drawing), of_epochs));
    if (counts_epochs) position.epoch = done;
    Pass& pass = FindBar(bar);
    if (pass.bar() != bar || done < pass.done() || position != PositionOf(pass)) {
      // A bar that is used again starts with the values of its last pass.
      auto shown = pass.bar() == bar && (done == 0 || counts_epochs)
                       ? std::move(*pass.mutable_carried())
                       : google::protobuf::Map<std::string, double>();
      BeginPass(pass, position);
      pass.set_bar(bar);
      *pass.mutable_carried() = std::move(shown);
    }
    if (readings.empty()) pass.clear_carried();
    pass.set_done(done);
    // After a validation, a value that has not changed has been measured again all the same.
    if (pass.was_interrupted() && done > 0 && std::string(parts[1]) + std::string(parts[2]) == parts[3])
      pass.clear_carried();
    for (const Reading& reading : readings) AddUnlessCarried(reading, pass);
  }

  void AddUnlessCarried(const Reading& reading, Pass& pass) {
    auto& carried = *pass.mutable_carried();
    for (const auto& [name, value] : reading.values) {
      // Lightning's number of the run.
      if (name == "v_num") continue;
      if (const auto old = carried.find(name); old != carried.end() && old->second == value) continue;
      if (carried.size() < kMaxNames || carried.contains(name)) carried[name] = value;
      Add(name, value, PositionOf(pass), pass.number());
    }
  }

  // A line that is redrawn with carriage returns counts once for each position that it shows.
  void ReadLine(std::string_view text, char end, bool is_file) {
    Pass& line = *state_.mutable_line();
    for (const Reading& reading : sink_.scanner.Scan(text, is_file)) {
      if (end == '\r' && (line.number() == 0 || reading.position != PositionOf(line)))
        BeginPass(line, reading.position);
      if (end == '\n' && reading.position != PositionOf(line)) EndPass(line);
      for (const auto& [name, value] : reading.values)
        Add(name, value, reading.position, end == '\r' ? line.number() : 0);
    }
    if (end == '\n') EndPass(line);
  }

  const Stream::Sink& sink_;
  pb::StreamState& state_;
  uint32_t stream_;
  uint32_t rank_ = 0;
};

}  // namespace

void Stream::Feed(std::string_view text, const Sink& sink) {
  // Of most output only the first and the last line matter, as parts of lines in other frames.
  if (const size_t first = text.find('\n');
      first != std::string_view::npos && !is_file_ && !sink.scanner.has_patterns() && !MayMatter(text)) {
    Assemble(text.substr(0, first + 1), sink);
    if (text.rfind('\n') > first) state_.clear_expects_source();
    text.remove_prefix(text.rfind('\n') + 1);
  }
  Assemble(text, sink);
}

void Stream::Assemble(std::string_view text, const Sink& sink) {
  while (!text.empty()) {
    const auto* end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    const auto size = static_cast<size_t>(end - text.begin());
    if (unfinished_.size() + size > kMaxScannedBytes) Cut();
    if (!is_cut_) unfinished_ += text.substr(0, size);
    if (end == text.end()) return;
    // With "\r\n", the line is not being redrawn.
    const bool is_pair = text.substr(size).starts_with("\r\n");
    if (!std::exchange(is_cut_, false))
      SegmentReader(sink, state_, number_).Read(unfinished_, is_pair ? '\n' : *end, is_file_);
    unfinished_.clear();
    text.remove_prefix(size + (is_pair ? 2 : 1));
  }
}

// The copy gives the pass the number that it will have when the drawing is read for good.
void Stream::Peek(const Sink& sink) {
  if (unfinished_.empty() || is_file_) return;
  pb::StreamState copy = state_;
  SegmentReader(sink, copy, number_).Read(unfinished_, 0, false);
}

void Stream::End(const Sink& sink) {
  Assemble("\n", sink);
  const uint64_t last_pass = state_.last_pass();
  state_.Clear();
  state_.set_last_pass(last_pass);
}

void Stream::Cut() {
  unfinished_.clear();
  is_cut_ = true;
}

void Stream::Save(pb::MetricsCheckpoint& saved) const {
  saved.add_unfinished_lines(is_cut_ ? std::string(kMaxScannedBytes + 1, ' ') : unfinished_);
  *saved.add_streams() = state_;
}

void Stream::Restore(const pb::MetricsCheckpoint& saved, int at) {
  if (at < saved.unfinished_lines_size()) unfinished_ = saved.unfinished_lines(at);
  if (at < saved.streams_size()) state_ = saved.streams(at);
}

}  // namespace muster::metrics
