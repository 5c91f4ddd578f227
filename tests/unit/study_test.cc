#include "scheduler/tuning/study.h"

#include <cmath>

#include "scheduler/metrics/series.h"
#include "tests/unit/experiment.h"

namespace muster::tuning {
namespace {

using pb::ExperimentState;
using pb::JobState;
using testing::ElementsAre;
using testing::HasSubstr;

// A trial's job has its number. After each call, the study is made anew from what it has stored.
class Studying : public testing::Test {
 protected:
  void Open(const std::string& keys, bool katib_rules = false) {
    record_.Clear();
    trials_.clear();
    *record_.mutable_spec()->mutable_tune() =
        *SearchOf("parameters: {a: {min: 0, max: 1}}, algorithm: random, " + keys);
    record_.mutable_spec()->mutable_tune()->set_katib_rules(katib_rules);
    record_.set_state(ExperimentState::RUNNING);
    Do([](Study&) {});
  }

  void Do(const std::function<void(Study&)>& change) {
    Study study(record_, trials_);
    change(study);
    while (study.WantsTrial())
      study.Begin(Suggest(study.search(), study.Observations()), study.trials().size() + 1, 0);
    const Study::Effects effects = study.TakeEffects(1);
    cancelled_ = effects.jobs_to_cancel;
    trials_.resize(study.trials().size());
    for (const pb::Record& each : effects.records) {
      if (each.has_trial()) trials_[each.trial().number() - 1] = each.trial();
      if (each.has_experiment()) record_ = each.experiment();
    }
  }

  static pb::MetricList Losses(const std::vector<double>& losses) {
    metrics::SeriesSet series({});
    for (const double loss : losses) series.Add({"loss", loss});
    return series.List(nullptr);
  }

  void End(uint32_t trial, const std::vector<double>& losses, JobState::Value state = JobState::SUCCEEDED) {
    pb::JobRecord job;
    job.set_state(state);
    Do([&](Study& study) { study.Conclude(trial, &job, Losses(losses), 0); });
  }

  // Why it is stopped, or empty.
  std::string Report(uint32_t trial, const std::vector<double>& losses) {
    Do([&](Study& study) { study.Observe(trial, Losses(losses)); });
    EXPECT_EQ(cancelled_.empty(), trials_[trial - 1].message().empty());
    return trials_[trial - 1].message();
  }

  std::string Raise(uint32_t max_trials) {
    pb::Search search = record_.spec().tune();
    search.set_max_trials(max_trials);
    std::string outcome;
    Do([&](Study& study) { outcome = Outcome(study.Update(search)); });
    return outcome;
  }

  pb::ExperimentRecord record_;
  std::vector<pb::TrialRecord> trials_;
  std::vector<uint64_t> cancelled_;
};

TEST_F(Studying, ScoresAsAskedAndNeverAFailureOrNan) {
  for (const auto& [score, expected] : {std::pair("best", 1), {"latest", 2}, {"max", 3}}) {
    Open(std::string("score: ") + score);
    End(1, {-HUGE_VAL, NAN});
    End(2, {0}, JobState::FAILED);
    End(3, {3, 1, NAN, 2});
    EXPECT_EQ(record_.best_trial(), 3);
    EXPECT_EQ(trials_[2].score(), expected);
    EXPECT_EQ(trials_[0].message(), "loss was always NaN or infinite");
  }
}

TEST_F(Studying, KeepsToItsBudgetsAndGoesOnWhenTheyRise) {
  Open("max_trials: 3, parallel: 2");
  EXPECT_EQ(trials_.size(), 2);
  for (const uint32_t trial : {2, 2, 1, 3}) End(trial, {1});
  EXPECT_EQ(std::tuple(record_.state(), record_.counts().succeeded(), record_.best_trial()),
            std::tuple(ExperimentState::SUCCEEDED, 3, 1));
  EXPECT_THAT(Raise(3), HasSubstr("has had 3 trials"));
  EXPECT_EQ(Raise(9), "ok");
  EXPECT_EQ(std::tuple(record_.state(), HasEnded(record_), trials_.size()),
            std::tuple(ExperimentState::RUNNING, false, 5));
}

TEST_F(Studying, EndsAtItsGoalOrItsLastFailureOnceTheRestHaveStopped) {
  Open("goal: 1, max_failed: 2");
  End(1, {});
  End(2, {1});
  EXPECT_THAT(cancelled_, ElementsAre(3, 4));
  End(3, {}, JobState::FAILED);
  EXPECT_EQ(record_.state(), ExperimentState::STOPPING);
  End(4, {0}, JobState::CANCELLED);
  EXPECT_EQ(std::tuple(record_.state(), record_.best_trial()), std::tuple(ExperimentState::SUCCEEDED, 2));
  EXPECT_THAT(Raise(30), HasSubstr("reached its goal"));

  Open("max_failed: 0, parallel: 1");
  End(1, {1});
  End(2, {});
  EXPECT_EQ(record_.state(), ExperimentState::FAILED);
  EXPECT_THAT(Raise(30), HasSubstr("raise max_failed"));

  for (const bool katib_rules : {false, true}) {
    Open("max_trials: 1", katib_rules);
    End(1, {}, JobState::FAILED);
    EXPECT_EQ(record_.state(), katib_rules ? ExperimentState::SUCCEEDED : ExperimentState::FAILED);
  }
}

TEST_F(Studying, TheMedianRulesDifferInTheirBar) {
  for (const std::string rule : {"median", "medianstop"}) {
    Open("parallel: 9, early_stopping: {min_steps: 2, name: " + rule + "}");
    End(1, {2, 0});
    End(2, {3, 1});
    EXPECT_EQ(Report(3, {9, 9}), "");
    End(3, {9, 9});
    EXPECT_EQ(Report(4, {7}), "");
    EXPECT_EQ(Report(4, {7, 5}),
              std::string("at step 2, loss was worse than the others' ") + (rule == "median" ? "2" : "4"));
    EXPECT_EQ(Report(5, {2, 8}), "");
    EXPECT_EQ(Report(6, {0, NAN}), "at step 2, loss was not finite");
    End(4, {7, 5}, JobState::CANCELLED);
    EXPECT_EQ(std::tuple(trials_[3].state(), trials_[3].score()),
              std::tuple(pb::TrialState::EARLY_STOPPED, 5));
  }
}

TEST_F(Studying, AshaLetsTheBestThirdPassEachRung) {
  Open("parallel: 9, early_stopping: {name: asha, max_steps: 9}");
  for (const uint32_t trial : {1, 2, 3}) EXPECT_EQ(Report(trial, {10.0 * trial, 9, 1.0 * trial}), "");
  EXPECT_EQ(Report(4, {15}), "at step 1, loss was number 2 of 4");
  EXPECT_EQ(Report(5, {5}), "");
  EXPECT_EQ(Report(6, {7, 7}), "");
  EXPECT_EQ(Report(6, {7, 7, 7}), "at step 3, loss was number 4 of 4");
  // Nothing is saved by stopping one at its last step.
  EXPECT_EQ(Report(3, {30, 9, 3, 3, 3, 3, 3, 3, 3}), "");
  EXPECT_EQ(trials_[2].milestones().rbegin()->reports(), 3);
}

TEST_F(Studying, TrialsThatReportAtOtherIntervalsMeetAtTheSameStep) {
  Open("parallel: 9, early_stopping: asha");
  const auto report = [&](uint32_t trial, double interval, const std::vector<double>& losses) {
    metrics::SeriesSet series({});
    double step = 0;
    for (const double loss : losses) series.Add({"loss", loss, {step += interval}});
    Do([&](Study& study) { study.Observe(trial, series.List(nullptr)); });
    return trials_[trial - 1].message();
  };
  for (const uint32_t trial : {1, 2, 3}) EXPECT_EQ(report(trial, 100, {9, 6, 3}), "");
  // Its first value beats the others' first, but they were at 3 by this step.
  EXPECT_EQ(report(4, 300, {5}), "at step 300, loss was number 4 of 4");
  // Nobody else has reported so early.
  EXPECT_EQ(report(5, 10, {20}), "");
}

TEST_F(Studying, HyperbandSparesItsLaterBracketsAtFirst) {
  Open("parallel: 9, early_stopping: {name: hyperband, brackets: 2, min_trials: 1}");
  EXPECT_EQ(Report(1, {1}), "");
  EXPECT_EQ(Report(2, {5, 5, 5}), "");
  EXPECT_NE(Report(3, {2}), "");
  EXPECT_EQ(Report(4, {9}), "");
  EXPECT_EQ(Report(4, {9, 9, 9}), "at step 3, loss was number 2 of 2");
}

}  // namespace
}  // namespace muster::tuning
