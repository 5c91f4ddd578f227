#include <fcntl.h>

#include <cmath>

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/metrics/reader.h"
#include "tests/support.h"

namespace muster::metrics {
namespace {

using testing::HasSubstr;

std::string Scanned(std::string_view line, const std::vector<std::string>& patterns = {},
                    bool in_file = false) {
  const auto scanner = MetricScanner::Make(patterns);
  if (!scanner.ok()) return scanner.error().Line();
  std::vector<std::string> found;
  for (const Reading& reading : scanner->Scan(line, in_file)) {
    for (const auto& [name, value] : reading.values) found.push_back(Format("{} {}", name, value));
  }
  return Join(found, ", ");
}

TEST(MetricLines, HaveExactNamesAndNumbers) {
  for (const auto& [line, expected] : std::vector<std::pair<std::string, std::string>>{
           {"a=-7.5e-05 b=888.33 c=.5 d=1E+3 e=+2 f=5.", "a -7.5e-05, b 888.33, c 0.5, d 1000, e 2, f 5"},
           {"a=nan b=inf c=-Infinity d=1e999 e=1e-999", "a nan, b inf, c -inf, d inf, e 0"},
           {"Epoch 1/13. accuracy=0.7755 - loss = 0.7565.", "accuracy 0.7755, loss 0.7565"},
           {"val/loss=1,train.loss=2;top-1=3 mAP@.5=4", "val/loss 1, train.loss 2, top-1 3, mAP@.5 4"},
           {"training...loss=1 --lr=2 acc=97%", "loss 1, acc 97"},
           {"[rank0]: INFO - {'loss': 0.5} and {'acc': 1}", "loss 0.5, acc 1"},
           {"UserWarning: The dataloader has few workers; try num_workers=7", ""},
           {"[W102 05:28:51.763412 socket.cpp:207] [c10d] A name cannot be retrieved. err=-3", ""},
           {"[rank1]:[E1102 05:28:51.763412 group.cpp:616] Caught a timeout. ms=600000", ""},
           {"I0102 05:28:51.763412 1234 train.py:88] loss=0.5", "loss 0.5"},
           {"Please set accuracy=1 in your config", ""},
           {"`Trainer.fit` stopped: `max_epochs=3` reached.", ""},
           {"(fc): Linear(in_features=3, out_features=4)", ""},
           {"GET /data?page=2&size=10 OMP_NUM_THREADS=1", ""},
           {"50%|##| [00:01<00:01, loss=0.25]", "loss 0.25"},
           {"loss=tensor(0.5, grad_fn=<Nll>) b=np.float32(2)", "loss 0.5, b 2"},
           {"took=3s version=1.2.3 at=12:30 day=2026-01-31 id=0x1f level=info who=nancy a==1 1=2 b=", ""},
           {R"({"loss": 0.5, "acc": "0.25", "val": {"loss": NaN}, "all": [1, {"a": 2}], "say": "x=1"})",
            "loss 0.5, acc 0.25, val.loss nan"},
           {"{'loss': 1e-05, 'done': True, 'epoch': 3.0}", "loss 1e-05, epoch 3"},
           {"ppl=1,200.5, n=-12,345,678 a=1,b=2 c=0,125 d=1,2345 pid=7",
            "ppl 1200.5, n -12345678, a 1, b 2, c 0, d 1"},
           {"[3]\ttrain-rmse:0.5\tvalid_0's l2: 0.25", "train-rmse 0.5, valid_0's l2 0.25"},
           {"Loss: 2.3", ""}}) {
    EXPECT_EQ(Scanned(line), expected) << Shorten(line, 100);
  }
  EXPECT_EQ(Scanned(R"(  "loss": 0.5,)"), "");
  EXPECT_EQ(Scanned(R"(  "loss": 0.5,)", {}, true), "loss 0.5");
}

TEST(MetricLines, PatternsReplaceTheUsualForms) {
  EXPECT_EQ(Scanned("Loss: 2.3 acc=1", {R"(Loss: (?P<loss>\S+))"}), "loss 2.3");
  EXPECT_EQ(Scanned("a: 1 b: x c: 3e2", {R"((\w+): (\S+))"}), "a 1, c 300");
  EXPECT_EQ(Scanned("aaa", {"(x*)(y*)"}), "");
  EXPECT_THAT(Scanned("", {R"(Loss: (\S+))"}), HasSubstr("does not say what the metric is called"));
  EXPECT_THAT(Scanned("", {"(?<=a)(b)(c)"}), HasSubstr("no regular expression"));
  EXPECT_THAT(Scanned("", {"(a{900})(b{900})"}), HasSubstr("too complex"));
  EXPECT_THAT(Scanned("", std::vector<std::string>(9, "(a)(b)")), HasSubstr("over 8 patterns"));
}

TEST(MetricSeries, ThinOutEvenlyAndKeepTheirExtremes) {
  SeriesSet set({"kept"});
  for (int step = 1; step <= 12'346; ++step) set.Add({"a", step == 778 ? -1.0 : step});
  set.Add({.name = "a", .value = NAN, .attempt = 1});
  const pb::Metric metric = set.List(nullptr).metrics(0);
  EXPECT_EQ(std::tuple(metric.count(), metric.min(), metric.max(), metric.has_latest()),
            std::tuple(12'347, -1, 12'346, false));
  ASSERT_THAT(metric.points_size(), testing::AllOf(testing::Gt(500), testing::Le(1000)));
  for (int i = 0; i + 1 < metric.points_size(); ++i) EXPECT_EQ(metric.points(i).value(), 1 + 16 * i);
  EXPECT_EQ(metric.points().rbegin()->step(), 12'347);
  for (int name = 0; name < 200; ++name) set.Add({Format("n{}", name)});
  set.Add({"kept", 1});
  const pb::MetricList list = set.List(nullptr);
  EXPECT_EQ(std::tuple(list.metrics_size(), list.metrics(100).name(), list.truncated()),
            std::tuple(101, "kept", true));
}

class LoggedMetrics : public testing::Test {
 protected:
  void Print(std::string_view text, LogChannel channel = LogChannel::kOutput) {
    std::string& log = logs_[source_.attempt];
    std::string frames;
    AppendFrames(1, text, log.size(), frames, channel);
    ASSERT_TRUE(WriteFile(source_.log_of(source_.attempt)->path, log += frames).ok());
  }

  std::string Seen() {
    const Follower* series = nullptr;
    while ((series = *reader_->Read(source_)) == nullptr) {
    }
    const pb::MetricList list = series->List(nullptr);
    std::string text;
    for (const pb::Metric& metric : list.metrics()) {
      for (const auto& point : metric.points()) text += Format("{}={} ", metric.name(), point.value());
    }
    return text;
  }

  // As "STEP:VALUE ...".
  std::string SeriesOf(const std::string& name) {
    Seen();
    const pb::MetricList list = (*reader_->Read(source_))->List(nullptr);
    std::vector<std::string> points;
    for (const pb::Metric& metric : list.metrics()) {
      if (metric.name() != name) continue;
      for (const auto& point : metric.points())
        points.push_back(Format("{}:{}", point.step(), point.value()));
    }
    return Join(points, " ");
  }

  TempDir dir_;
  std::map<uint32_t, std::string> logs_;
  Source source_{.log_of = [this](uint32_t attempt) { return Log{Format("{}/{}", dir_.path(), attempt)}; },
                 .checkpoint_path = dir_.path() + "/metrics"};
  std::unique_ptr<Reader> reader_ = std::make_unique<Reader>();
};

TEST_F(LoggedMetrics, WaitForTheEndOfALineOrOfItsAttempt) {
  EXPECT_EQ(Seen(), "");
  Print("a=0.1");
  Print("b=5\n", LogChannel::kError);
  Print("c=6\n", LogChannel::kMetricsFile);
  EXPECT_EQ(Seen(), "b=5 ");
  Print("25\nplain\na=2");
  EXPECT_EQ(Seen(), "b=5 a=0.125 ");
  source_.attempt = 2;
  Print("3\na=4");
  EXPECT_EQ(Seen(), "b=5 a=0.125 a=2 ");
  source_.ended = true;
  EXPECT_EQ(Seen(), "b=5 a=0.125 a=2 a=4 ");
  EXPECT_EQ(Seen(), "b=5 a=0.125 a=2 a=4 ");
}

TEST_F(LoggedMetrics, HaveTheProgramsStepsAndLoseThoseThatARestartRepeats) {
  Print("step=10 loss=9\nstep=20 loss=0.1\nstep=30 loss=7\nplain=1\n");
  EXPECT_EQ(SeriesOf("loss"), "10:9 20:0.1 30:7");
  source_.attempt = 1;
  Print("Step 20: loss=8\nplain=2\n");
  EXPECT_EQ(SeriesOf("loss"), "10:9 20:8");
  EXPECT_EQ(SeriesOf("plain"), "1:1 2:2");
  EXPECT_EQ((*reader_->Read(source_))->List(nullptr).metrics(1).min(), 8);
}

TEST_F(LoggedMetrics, MayHaveColourButNotAnOverlongLine) {
  Print("\033[32mloss\033[0m=2\n" + std::string(70'000, ' ') + "a=1\n");
  EXPECT_EQ(Seen(), "loss=2 ");
}

TEST_F(LoggedMetrics, ComeFromOneRankBehindALaunchersPrefix) {
  Print(
      "[default1]:{'loss': 5, 'epoch': 1}\n[default0]:{'loss': 3, 'epoch': 1}\n[default0]:{'loss': 2, "
      "'epoch': 2}\n");
  EXPECT_EQ(SeriesOf("loss"), "1:3 2:2");
}

TEST_F(LoggedMetrics, HaveABarsLiveValueAndOneForEachPass) {
  Print("\rEpoch 0:  50%|#  | 1/2 [00:01<00:01, 1it/s, loss=4]");
  EXPECT_EQ(SeriesOf("loss"), "0:4");
  Print(
      "\rEpoch 0: 100%|###| 2/2 [00:02<00:00, 1it/s, loss=3]\rEpoch 1:   0%|   | 0/2 [00:00<?, ?it/s, "
      "loss=3]");
  EXPECT_EQ(SeriesOf("loss"), "0:3");
  Print("\rEpoch 1: 100%|###| 2/2 [00:02<00:00, 1it/s, loss=2]\n");
  EXPECT_EQ(SeriesOf("loss"), "0:3 1:2");
}

TEST_F(LoggedMetrics, FromABarIncludeWhatItShowsBeforeItsFirstCount) {
  Print(
      "\r0%| | 0/2 [00:00<?]\r0%| | 0/2 [00:01<?, epoch=0, a=1]\r50%|#| 1/2 [00:01<00:01, epoch=0, a=1]"
      "\r50%|#| 1/2 [00:02<00:01, epoch=1, a=1]\r100%|#| 2/2 [00:02<00:00, epoch=1, a=1]\n");
  EXPECT_EQ(SeriesOf("a"), "0:1 1:1");
  Print(
      "\rFast: 0%| | 0/3 [00:00<?, b=0]\rFast: 0%| | 0/3 [00:00<?, b=1]\rFast: 0%| | 0/3 [00:00<?, b=2]"
      "\rFast: 100%|#| 3/3 [00:00<00:00, b=2]\n");
  EXPECT_EQ(SeriesOf("b"), "1:2");
  Print(
      "\rEpochs: 0%| | 0/2 [00:01<?, c=1]\rEpochs: 50%|#| 1/2 [00:01<00:01, c=1]"
      "\rEpochs: 50%|#| 1/2 [00:02<00:01, c=5]\rEpochs: 100%|#| 2/2 [00:02<00:00, c=5]\n");
  EXPECT_EQ(SeriesOf("c"), "0:1 1:5");
}

TEST_F(LoggedMetrics, CountReportsWhereTheStepsStartAgain) {
  Print("Step 500 a=1\nStep 1,000 a=2\n");
  EXPECT_EQ(SeriesOf("a"), "500:1 1000:2");
  Print("Step 500 a=3\n");
  EXPECT_EQ(SeriesOf("a"), "1:1 2:2 3:3");
}

TEST_F(LoggedMetrics, KeepTheirPointsWhenALoggersSeriesIsRenamedInEachAttempt) {
  Print("scalar\t1\t1\t\t9\tloss\nscalar\t1\t2\t\t8\tloss\nrename\tloss\ta/loss\n", LogChannel::kFindings);
  source_.attempt = 1;
  Print("scalar\t1\t2\t\t7\tloss\nscalar\t1\t1\t\t0\tb\nrename\tloss\ta/loss\nscalar\t1\t2\t\t1\tb\n",
        LogChannel::kFindings);
  EXPECT_EQ(Seen(), "a/loss=9 a/loss=7 b=0 b=1 ");
}

TEST_F(LoggedMetrics, AreNotInTheSourceThatATracebackQuotes) {
  Print(
      "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    accuracy = 1 / "
      "0\nloss=2\n");
  EXPECT_EQ(Seen(), "loss=2 ");
}

TEST_F(LoggedMetrics, OutlastTheMiddleOfALongLogAndADamagedCheckpoint) {
  std::string noise;
  while (noise.size() < 2 * kSegmentBytes + 100) noise += "nothing to see here\n";
  Print("a=1\n" + noise + "a=2\n" + noise + "a=3");
  EXPECT_EQ(Seen(), "a=1 a=2 ");
  Print("4\n");
  const auto log = Open(source_.log_of(0)->path, O_WRONLY);
  ASSERT_EQ(
      fallocate(log->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kSegmentBytes, 2 * kSegmentBytes), 0);
  reader_ = std::make_unique<Reader>();
  EXPECT_EQ(Seen(), "a=1 a=2 a=34 ");
  ASSERT_TRUE(WriteFile(source_.checkpoint_path, "damaged").ok());
  reader_ = std::make_unique<Reader>();
  EXPECT_EQ(Seen(), "a=1 a=34 ");
}

}  // namespace
}  // namespace muster::metrics
