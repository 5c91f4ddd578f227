#include <random>

#include "common/base/text.h"
#include "jobspec/formats/manifests/quantity.h"
#include "jobspec/formats/submission.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "tests/support.h"

namespace muster::jobspec {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class Reading : public testing::Test {
 protected:
  // The arguments may name the file `job`, which has this content.
  Result<Submission> Read(const std::string& args, const std::string& content = "") {
    MUSTER_TRY(WriteFile(dir_.path() + "/job", content));
    MUSTER_ASSIGN(const ParsedFlags given,
                  ParseFlags(SubmissionFlags(), *SplitWords(args), FlagOrder::kBeforeWords));
    return ReadSubmission(given, {dir_.path(), environment_});
  }

  std::string Spec(const std::string& args, const std::string& content = "") {
    const auto submission = Read(args, content);
    return submission.ok() ? submission->spec.DebugString() : submission.error().Line();
  }

  TempDir dir_;
  Environment environment_ = {{"HOME", "/home/me"}, {"MINE", "x"}};
};

TEST_F(Reading, FlagsDirectivesAndKeysAreTheSameWords) {
  const std::string flags =
      "-J a --project p --priority -3 --label k=v -N 2 --gpus a100:4 -c 6 --mem 2G --procs gpu --runtime "
      "plain -t 90 "
      "--grace 5 --max-restarts 2 -D /data -e A=b -e MINE --export none -o %j.log --wait-for-nodes";
  pb::JobSpec expected = Read(flags + " -- x")->spec;
  EXPECT_EQ(DescribeRequest(expected), "2 nodes x 4 a100 GPUs, 6 CPUs, 2 GiB, 4 processes each");
  EXPECT_EQ(expected.time_limit_s(), 5400);
  EXPECT_EQ(expected.grace_s(), 5);
  EXPECT_EQ(Spec("job",
                 "name: a\nproject: p\npriority: -3\nlabel: {k: v}\nnodes: 2\ngpus: a100:4\ncpus: 6\nmem: "
                 "2G\nprocs: gpu\n"
                 "runtime: plain\ntime: 1:30:00\ngrace: 5s\nmax_restarts: 2\nchdir: /data\nenv: [A=b, "
                 "MINE]\nexport: none\n"
                 "output: '%j.log'\nwait_for_nodes: true\ncommand: [x]\n"),
            expected.DebugString());
  pb::JobSpec script = Read("job", "#!/bin/sh\n#MUSTER " + flags + "\ntrue\n")->spec;
  script.clear_script();
  *script.mutable_roles(0)->mutable_command() = expected.roles(0).command();
  EXPECT_EQ(script.DebugString(), expected.DebugString());
}

TEST_F(Reading, FlagsWinOverRolesAndRolesOverTheTop) {
  const std::string file =
      "command: [x]\ncpus: 2\nenv: {A: top, B: top}\nroles:\n- {name: a}\n- {name: b, cpus: 3, env: {B: "
      "role}}\n";
  const pb::JobSpec spec = Read("job", file)->spec;
  EXPECT_EQ(DescribeRequest(spec), "a: 1 replica x 2 CPUs; b: 1 replica x 3 CPUs");
  EXPECT_EQ(spec.roles(1).env().at("A") + spec.roles(1).env().at("B"), "toprole");
  EXPECT_EQ(DescribeRequest(Read("-c 4 job", file)->spec), "a: 1 replica x 4 CPUs; b: 1 replica x 4 CPUs");
  EXPECT_EQ(DescribeRequest(Read("--replicas 3 job", "#MUSTER -N 2\ntrue")->spec), "3 replicas x 1 CPU");
}

TEST_F(Reading, FilesAsPeopleSaveThemJustWork) {
  const std::string expected = Spec("job", "command: [x]\nroles:\n  - name: a\n    max_restarts: 1\n");
  EXPECT_THAT(expected, HasSubstr("max_restarts: 1"));
  for (const char* file :
       {"\xEF\xBB\xBF"
        "command: [x]\r\nroles:\r\n  - name: a\r\n    max_restarts: 1\r\n",
        "Command: [x]\nROLES:\n\t- Name: a\n\t  Max-Restarts: 1",
        "{\n\t\"command\": [\"x\"],\n\t\"roles\": [{\"name\": \"a\", \"max_restarts\": 1}]\n}"}) {
    EXPECT_EQ(Spec("job", file), expected) << file;
  }
  const auto script = Read("job", "\xEF\xBB\xBF#!/bin/sh -e\r\n#muster\t--nodes 2 # two\r\ntrue\r\n");
  EXPECT_EQ(script->spec.roles(0).replicas(), 2);
  EXPECT_THAT(script->spec.roles(0).command(), ElementsAre("/bin/sh", "-e", dir_.path() + "/job"));
  EXPECT_EQ(script->payload.script(), "#!/bin/sh -e\n#muster\t--nodes 2 # two\ntrue\n");
}

TEST_F(Reading, ValuesStayAsWritten) {
  const pb::RoleSpec role =
      Read("job", "command: [x, 010, 1.10, no, 1e3, '$(y)']\nenv: {A: 0x10, B: ''}")->spec.roles(0);
  EXPECT_THAT(role.command(), ElementsAre("x", "010", "1.10", "no", "1e3", "$(y)"));
  EXPECT_EQ(role.env().at("A"), "0x10");
  EXPECT_EQ(role.env().at("B"), "");
}

TEST_F(Reading, ErrorsNameCausePlaceAndFix) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"job", "command: x\ngpsu: 1", "job:2: unknown key 'gpsu' (did you mean 'gpus'?)"},
      {"job", "command: x\n\nmem: 16X", "job:3: mem: '16X' is not a size"},
      {"job", "command: x\ncpus: [1]", "job:2: cpus: expected one value"},
      {"job", "command: x\ncpus: 1\nCPUs: 2", "job:3: "},
      {"job", "command: x\nleader: true", "job:2: leader belongs to a role"},
      {"job", "cpus: 1", "job has no command"},
      {"job",
       "command: x\nmem:\xC2\xA0"
       "1G\ncpus: 1",
       "line 2 has a no-break space"},
      {"--format yaml job", "```yaml\ncommand: x\n```", "line 1 is a Markdown fence"},
      {"job", "roles:\n- {name: a, command: x}\n- {name: b}", "job:3: this role has no command"},
      {"job", "command: x\nroles:\n- {name: a}\n- {name: a}", "job:4: there is already a role 'a'"},
      {"job", "command: x\nroles:\n- {name: a, time: 1}\n- {name: b, time: 2}",
       "job:4: time: this holds for the whole job"},
      {"job", "command: x\nroles:\n- {name: a, service: true}", "every role is a service"},
      {"-N 2 job", "command: x\nroles: [{name: a}, {name: b}]", "--nodes: the spec has 2 roles"},
      {"job --nodes 2", "command: x", "put options before job"},
      {"job", "#!/bin/sh\n#MUSTER --gpsu 1", "job:2: unknown option '--gpsu' (did you mean '--gpus'?)"},
      {"job", "#!/bin/sh\n#MUSTER --time soon", "job:2: --time: 'soon' is not a duration"},

      {"job", "", "job is empty"},
      {"missing.sh", "", "there is no file or program 'missing.sh'"},
      {"-N 0 -- x", "", "--nodes: '0' is not a whole number from 1 to 4096"},
      {"-N 4:2 -- x", "", "is not a range"},
      {"-N 2 --replicas 2 -- x", "", "nodes and replicas both"},
      {"-N 4096 --procs 5 -- x", "", "20480 processes are over the limit of 16384"},
      {"--procs gpu -- x", "", "add --gpus N"},
      {"--runtime troch -- x", "", "did you mean 'torch'?"},
      {"-J 17 -- x", "", "would be taken for a job id"},
      {"-e UNSET -- x", "", "'UNSET' is not set"},
      {"-e CUDA_VISIBLE_DEVICES=0 -- x", "", "--gpus"},
      {"-o %q -- x", "", "'%q' is not a placeholder"},
      {"-- x \xFF", "", "is not UTF-8"},
  };
  for (const auto& [args, content, error] : cases) {
    EXPECT_THAT(Outcome(Read(args, content)), HasSubstr(error)) << args << "\n" << content;
  }
}

TEST_F(Reading, WarnsOfKnownMistakes) {
  EXPECT_THAT(Read("-N 2 -- accelerate launch x.py")->warnings, Contains(HasSubstr("--num_machines")));
  EXPECT_THAT(Read("-N 2 -- accelerate launch --num_machines=2 x.py")->warnings, ElementsAre());
  EXPECT_THAT(Read("--procs 2 -- /venv/bin/torchrun x.py")->warnings, Contains(HasSubstr("drop --procs")));
  EXPECT_THAT(Read("-N 2 -- sh -c 'torchrun --standalone x.py'")->warnings,
              Contains(HasSubstr("trains alone")));
  EXPECT_THAT(Read("job", "true\n#MUSTER -N 2")->warnings, Contains(HasSubstr("job:2: #MUSTER lines after")));
  EXPECT_THAT(Read("job --gpus 2", "true")->warnings, Contains(HasSubstr("goes to the script")));
}

TEST_F(Reading, AnOuterJobsDefaultsStayBehindUnlessTheUserChangedThem) {
  environment_ = {
      {"MUSTER_DEFAULTED", "A==eth0 B=1"}, {"A", "=eth0"}, {"B", "2"}, {"RANK", "7"}, {"MUSTER_TOKEN", "t"}};
  EXPECT_THAT(Read("-- x")->payload.environment(), ElementsAre(testing::Pair("B", "2")));
}

TEST_F(Reading, ADamagedFileGivesAnErrorOrAValidJob) {
  const std::string whole =
      "name: a\ncommand: [x, y]\nenv: {A: b}\nroles:\n  - {name: w, replicas: 2, gpus: 'a:1'}\n  - name: p\n "
      "   mem: 1G\n";
  constexpr std::string_view kNoise = "{}[]:,-&*!|>'\"#%\n\t 09a\xFF";
  std::mt19937 random(4);
  int valid = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string file = whole;
    for (int edits = 0; edits <= round % 3; ++edits) {
      file[random() % file.size()] = kNoise[random() % kNoise.size()];
    }
    const auto submission = Read("--format yaml job", file);
    valid += submission.ok() ? 1 : 0;
    EXPECT_TRUE(submission.ok() ? Validate(submission->spec, submission->payload).ok()
                                : submission.error().code == ErrorCode::kInvalid)
        << file;
  }
  EXPECT_GT(valid, 0);
  EXPECT_LT(valid, 1000);
}

TEST(OutputPattern, KeepsANameFromChoosingTheDirectory) {
  EXPECT_EQ(ExpandOutputPattern("out/%x-%j-%t%%", {.job = 7, .name = "../a", .rank = 3}), "out/.._a-7-3%");
  EXPECT_TRUE(SeparatesProcesses("%r.log", 1));
  EXPECT_FALSE(SeparatesProcesses("%r.log", 2));
  EXPECT_FALSE(SeparatesProcesses("%N.log", 1));
}

TEST(Kubernetes, QuantitiesAreRoundedUp) {
  for (const auto& [text, count] :
       std::initializer_list<std::pair<const char*, uint64_t>>{{"2000m", 2},
                                                               {"2001m", 3},
                                                               {".5", 1},
                                                               {"1.", 1},
                                                               {"+1.5Ki", 1536},
                                                               {"1e3", 1000},
                                                               {"1E", 1'000'000'000'000'000'000},
                                                               {"0", 0}}) {
    EXPECT_EQ(*ParseQuantity(text, 1), count) << text;
  }
  for (const char* text : {"", "1K", "-1", "1GB", "nan", "inf", "0x10", "9Ei"})
    EXPECT_FALSE(ParseQuantity(text, 1).ok()) << text;
}

TEST(Kubernetes, ReferencesAreExpandedInOnePass) {
  EXPECT_EQ(ExpandReferences("$(A) $$(A) $$$(A) $(B) $(date) ${A} $A $$ $(A", {{"A", "$(B)"}, {"B", "b"}}),
            "$(B) $(A) $$(B) b $(date) ${A} $A $ $(A");
}

}  // namespace
}  // namespace muster::jobspec
