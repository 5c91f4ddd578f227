// Slurm's syntax, and the layout of steps.
#include <numeric>
#include <random>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/begin.h"
#include "jobspec/formats/submission.h"
#include "jobspec/model/array.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/slurm_components.h"
#include "scheduler/policy/step_layout.h"
#include "tests/support.h"

namespace muster::jobspec {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Cases = std::initializer_list<std::pair<const char*, const char*>>;

Result<Submission> ReadDirectives(const std::string& directives) {
  const TempDir dir;
  MUSTER_CHECK(WriteFile(dir.path() + "/job", "#!/bin/sh\n#SBATCH " + directives + "\ntrue\n").ok());
  return ReadSubmission(*ParseFlags(SubmissionFlags(), {"job"}, FlagOrder::kBeforeWords), {dir.path(), {}});
}

// Each role as "replicas:tasks/CPUs/MiB/GPUs".
std::string ShapeOfRoles(const pb::JobSpec& spec) {
  std::vector<std::string> roles;
  for (const pb::RoleSpec& role : spec.roles()) {
    roles.push_back(
        Format("{}:{}/{}/{}/{}", role.replicas(), role.tasks(), role.cpus(), role.memory_mib(), role.gpus()));
  }
  return Join(roles, " ");
}

// ShapeOfRoles, or the error.
std::string Shape(const std::string& directives) {
  const auto submission = ReadDirectives(directives);
  return submission.ok() ? ShapeOfRoles(submission->spec) : submission.error().Line();
}

TEST(Sbatch, TasksBecomeRoles) {
  for (const auto& [directives, shape] :
       Cases{{"-N3 -n7 -c2", "1:3/6/0/0 2:2/4/0/0"},
             {"-n8 --ntasks-per-node=4 --mem-per-cpu=1G", "2:4/4/4096/0"},
             {"-N2 --gpus=3 --cpus-per-gpu=4 --mem-per-gpu=10", "1:1/8/20/2 1:1/4/10/1"},
             {"--gres=gpu:2 --ntasks-per-gpu=2", "1:4/4/0/2"},
             {"-n4 -N1 --overcommit", "1:4/1/0/0"},
             {"-N 9 --nodes '2'#-N 5", "2:1/1/0/0"}}) {
    EXPECT_EQ(Shape(directives), shape) << directives;
  }
}

TEST(Sbatch, EachComponentIsWhatItWouldBeAlone) {
  const std::vector<std::string> options = {"-N2",         "-n3",   "-c2", "--gres=gpu:2", "--mem-per-cpu=10",
                                            "--exclusive", "-C ib", "-O"};
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::string> components(1 + random() % 5);
    for (std::string& component : components) {
      for (const std::string& option : options) component += random() % 3 == 0 ? option + " " : "";
    }
    const auto whole = ReadDirectives(Join(components, "\n#SBATCH hetjob\n#SBATCH "));
    ASSERT_TRUE(whole.ok()) << whole.error().Line();
    const std::vector<pb::JobSpec> parts = SplitComponents(whole->spec);
    ASSERT_EQ(parts.size(), components.size());
    for (size_t index = 0; index < parts.size(); ++index) {
      const pb::JobSpec alone = ReadDirectives(components[index])->spec;
      EXPECT_EQ(ShapeOfRoles(parts[index]), ShapeOfRoles(alone)) << components[index];
      EXPECT_EQ(parts[index].roles(0).constraint(), alone.roles(0).constraint());
      EXPECT_EQ(parts[index].roles(0).exclusive(), alone.roles(0).exclusive());
    }
    EXPECT_EQ(ShapeOfRoles(JoinComponents(parts)), ShapeOfRoles(whole->spec));
  }
}

TEST(Sbatch, MistakesNameTheirLine) {
  for (const auto& [directives, error] : Cases{{"--ndoes=2", "did you mean '--nodes'"},
                                               {"-J two words", "'words' is not an option"},
                                               {"-J 'open", "is never closed"},
                                               {"--tres-per-task=license/x=1", "write cpu=N or gres/gpu=N"},
                                               {"--mem=1G --mem-per-cpu=1G", "keep one of the two"},
                                               {"--array=9-1", "is not a list of indices"},
                                               {"--array=0-100000", "at most 100000 elements"},
                                               {"--dependency=afterok:", "is a variable unset?"},
                                               {"--dependency=afterok:1,afterany:2?3", "has both , and ?"},
                                               {"--begin=2026-02-30", "is not a time"},
                                               {"--uid=0", "--uid is not supported"}}) {
    EXPECT_THAT(Shape(directives), testing::AllOf(HasSubstr("job:2: "), HasSubstr(error)));
  }
  EXPECT_THAT(Shape("-N2 -n9 --ntasks-per-node=4"), HasSubstr("9 tasks do not fit on 2 nodes"));
  EXPECT_THAT(Shape("-N4 --gpus=2"), HasSubstr("use --gpus-per-node"));
}

TEST(Sbatch, FileNamesFollowSlurmsPatterns) {
  const OutputFacts facts{
      .job = 21, .name = "run", .rank = 2, .array = 17, .array_index = 13, .attempt = 1, .step = "0"};
  EXPECT_EQ(ExpandSlurmPattern("%x-%A_%4a.%b.%J.%r.%t.%%.%q", facts), "run-17_0013.3.21.0.1.2.%.%q");
  EXPECT_EQ(ExpandSlurmPattern("\\%j-%j", facts), "%j-%j");
}

TEST(Order, ArraysAndDependenciesAreRead) {
  const Array array = *ParseArray(" 7,1-9:3,2%4");
  EXPECT_EQ(FormatIndices(array.indices), "1-2,4,7");
  EXPECT_EQ(array.limit, 4);
  const Dependency dependency = *ParseDependency("5?After:6+2:7_1?singleton");
  std::vector<std::string> terms;
  terms.reserve(dependency.terms.size());
  for (const auto& term : dependency.terms)
    terms.push_back(Format("{} {} {}", term.type, term.job, term.delay_s));
  EXPECT_THAT(terms, ElementsAre("afterany 5 0", "after 6 120", "after 7_1 0", "singleton  0"));
  EXPECT_TRUE(dependency.any);
}

TEST(Order, ATimeOfDayIsTheNextOne) {
  const int64_t now = ParseMoment("2026-01-31T14:05", 0)->seconds;
  EXPECT_EQ(ParseMoment("2026-01-31-14:05:01", 0)->seconds, now + 1);
  EXPECT_EQ(ParseMoment("4pm", now)->seconds - now, 115 * 60);
  EXPECT_EQ(ParseMoment("14:05", now)->seconds - now, 24 * 3600);
  EXPECT_EQ(ParseMoment("Tomorrow", now)->seconds, ParseMoment("2026-02-01", now)->seconds);
  EXPECT_EQ(ParseMoment("now+2hour", now)->seconds, 7200);
  EXPECT_EQ(ParseMoment("1970-01-02T02:00:00+02:00", now)->seconds, 24 * 3600);
}

TEST(HostList, CompressionKeepsOrderPaddingAndAddresses) {
  EXPECT_EQ(CompressHostList(*ExpandHostListAsIs("n08,n09,n10,n2,a,10.0.0.1,10.0.0.2")),
            "n[08-10,2],a,10.0.0.1,10.0.0.2");
}

TEST(StepLayout, TasksComeOnceAndFitWhatIsFree) {
  std::mt19937 random(1);
  const auto below = [&](uint32_t bound) { return static_cast<uint32_t>(random() % bound); };
  int laid_out = 0;
  for (int round = 0; round < 5000; ++round) {
    std::vector<policy::StepCapacity> replicas(1 + below(4));
    std::vector<uint32_t> capacities;
    pb::StepShape shape;
    shape.set_nodes(1 + below(3));
    shape.set_tasks(shape.nodes() + below(6));
    shape.set_cpus_per_task(1 + below(2));
    shape.set_gpus_per_task(below(2));
    shape.set_cyclic(below(2) == 0);
    shape.set_exact(true);
    for (policy::StepCapacity& replica : replicas) {
      replica = {8, below(9), std::vector<std::string>(below(5))};
      capacities.push_back(std::min<uint32_t>(replica.free_cpus / shape.cpus_per_task(),
                                              shape.gpus_per_task() > 0 ? replica.free_gpus.size() : 8));
    }
    const auto parts = policy::LayOutStep(shape, replicas);
    std::vector<uint32_t> best = capacities;
    std::ranges::sort(best, std::greater());
    best.resize(shape.nodes());
    ASSERT_EQ(parts.has_value(),
              best.back() > 0 && std::accumulate(best.begin(), best.end(), 0U) >= shape.tasks())
        << round;
    if (!parts) continue;
    ++laid_out;
    std::set<uint32_t> ranks;
    for (const pb::Step::Part& part : *parts) {
      EXPECT_LE(part.ranks_size(), capacities[part.position()]);
      for (const uint32_t rank : part.ranks()) EXPECT_TRUE(rank < shape.tasks() && ranks.insert(rank).second);
    }
    EXPECT_EQ(std::pair(parts->size(), ranks.size()),
              (std::pair<size_t, size_t>(shape.nodes(), shape.tasks())));
  }
  EXPECT_GT(laid_out, 500);
}

}  // namespace
}  // namespace muster::jobspec
