#include <random>

#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/config/yaml.h"
#include "common/net/address.h"
#include "common/proto/json.h"
#include "joblog/log_lines.h"
#include "proto/api.pb.h"
#include "tests/support.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string RandomText(std::mt19937& random, std::string_view alphabet, size_t longest) {
  std::string text(random() % (longest + 1), ' ');
  for (char& c : text) c = alphabet[random() % alphabet.size()];
  return text;
}

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"16G", "16Gi", "16gb", "16 GiB", "16384", " 16384M "}) {
    EXPECT_EQ(*ParseMebibytes(text), 16384) << text;
  }
  EXPECT_EQ(*ParseMebibytes("1.5G"), 1536);
  EXPECT_EQ(*ParseMebibytes("1K"), 1);
  for (const char* text : {"", "G", "-1G", "16X", "1,5G", "nan", "1e400", "99999999T"}) {
    EXPECT_FALSE(ParseMebibytes(text).ok()) << text;
  }
}

TEST(Units, ReadsDurationsInBothStyles) {
  EXPECT_EQ(*ParseDuration("2h30m"), 150min);
  EXPECT_EQ(*ParseDuration("90"), 90s);
  EXPECT_EQ(*ParseDuration("90", 1min), 90min);
  EXPECT_EQ(*ParseDuration("1:30"), 90s);
  EXPECT_EQ(*ParseDuration("02:30:00"), 150min);
  EXPECT_EQ(*ParseDuration("1-12"), 36h);
  EXPECT_EQ(*ParseDuration("1-00:30"), 24h + 30min);
  for (const char* text : {"", "h", "-5s", "5x", "1:2:3:4", "99999d"}) {
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
}

TEST(Text, ShellQuotingSurvivesSplitting) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const std::string word = RandomText(random, "ab '\"\\$#\t;", 8);
    EXPECT_THAT(*SplitWords("x " + ShellQuote(word)), ElementsAre("x", word));
  }
}

TEST(Text, NothingThatSteersATerminalGetsThrough) {
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    const std::string bytes = RandomText(random, "a[]0;m\033\007\b\r\xC2\x9B\xE2\x82\xAC\xFF", 16);
    for (const std::string& shown : {Printable(bytes), CleanLine(bytes, Colour::kDrop)}) {
      ASSERT_TRUE(IsUtf8(shown)) << Hex(bytes);
      ASSERT_EQ(shown.find_first_of("\033\007\b\r"), std::string::npos) << Hex(bytes);
      ASSERT_EQ(shown.find("\xC2\x9B"), std::string::npos) << Hex(bytes);
    }
  }
  EXPECT_EQ(CleanLine("\033[31mred\033[2J\033]0;title\007!", Colour::kKeep), "\033[31mred!\033[0m");
}

TEST(Lines, DoNotDependOnHowTheBytesArrive) {
  const std::string bytes = "one\r\n10%\r50%\r100%\n\xE2\x82\xAC\n\nbar\r";
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    LineAssembler assembler;
    std::vector<std::string> lines;
    for (const std::string& part : {bytes.substr(0, cut), bytes.substr(cut)}) {
      assembler.Feed(part, [&](std::string_view line) { lines.emplace_back(line); });
    }
    EXPECT_THAT(lines, ElementsAre("one", "100%", "\xE2\x82\xAC", "")) << cut;
    EXPECT_EQ(assembler.unfinished(), "bar");
  }
}

TEST(Flags, LeaveTheCommandAlone) {
  const std::vector<Flag> flags = {{.name = "nodes", .letter = 'N', .value = "N"}, {.name = "json"}};
  const auto parse = [&](std::vector<std::string> args) {
    return ParseFlags(flags, std::move(args), FlagOrder::kBeforeWords);
  };
  const auto given = parse({"-N2", "train.py", "--json", "--x=", "", "--", "-N"});
  EXPECT_EQ(given->Value("nodes"), "2");
  EXPECT_FALSE(given->Has("json"));
  EXPECT_THAT(given->words, ElementsAre("train.py", "--json", "--x=", "", "--", "-N"));
  EXPECT_THAT(Outcome(parse({"--ndoes", "2"})), HasSubstr("did you mean '--nodes'?"));
  EXPECT_THAT(Outcome(parse({"--nodes", "--", "true"})), HasSubstr("--nodes needs a value"));
}

TEST(Yaml, RefusesWhatWouldExhaustMemoryOrStack) {
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 12; ++level) {
    const std::string below = "*a" + std::to_string(level - 1);
    bomb += "a" + std::to_string(level) + ": &a" + std::to_string(level) + " [" +
            Join(std::vector(10, below), ", ") + "]\n";
  }
  EXPECT_FALSE(ParseYaml(bomb, "f").ok());
  EXPECT_FALSE(ParseYaml(std::string(100'000, '['), "f").ok());
  EXPECT_FALSE(ParseYaml("a: &a [*a]", "f").ok());
  EXPECT_THAT(Outcome(ParseYaml("{a: 1}\n,", "f")), HasSubstr("f:2: not valid YAML: a stray comma"));
}

TEST(Yaml, ReadsJsonsPairsOfEscapes) {
  const auto root = ParseYaml(R"({"a": "\ud83d\udc69 \\ud83d\\udc69 \u00e9"})", "x");
  EXPECT_EQ(root->children[0].scalar, "\U0001F469 \\ud83d\\udc69 \u00e9");
}

TEST(Yaml, QuotingSurvivesParsing) {
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    const std::string text = RandomText(random, "a :#'\"\\\n\t{~", 10);
    EXPECT_EQ(ParseYaml("key: " + YamlQuote(text), "f")->children.at(0).scalar, text);
  }
}

TEST(Json, PrintsZeroesAndNumbersAndNullForTheUnknown) {
  pb::Job job;
  job.set_last_event(7);
  job.set_name("a\"\033");
  const std::string json = ToJson(job, JsonStyle::kOneLine);
  for (const char* part :
       {R"("attempt":0)", R"("last_event":7)", R"("exit_code":null)", R"("replicas":[])", R"("a\"\u001b")"}) {
    EXPECT_THAT(json, HasSubstr(part));
  }
  pb::Job again;
  ASSERT_EQ(Outcome(FromJson(json, again)), "ok");
  EXPECT_EQ(again.DebugString(), job.DebugString());
}

TEST(Json, ReadsTheRequestsThatMusterPrints) {
  pb::SubmitJobRequest request;
  request.mutable_spec()->add_roles()->add_command("a\":\\ \xC3\xA9");
  request.mutable_spec()->set_hold(true);
  request.mutable_payload()->mutable_environment()->insert({"A", "b"});
  request.mutable_payload()->set_umask(0);
  for (const char* script : {"", "\xFF", "ab", "abc"}) {
    request.mutable_payload()->set_script(script);
    pb::SubmitJobRequest again;
    ASSERT_EQ(Outcome(FromJson(ToJson(request, JsonStyle::kIndented), again)), "ok");
    EXPECT_EQ(again.DebugString(), request.DebugString());
  }
}

// The flags as NAME=VALUE, then the words; or the error.
std::string Parsed(decltype(ParseFlags) parse, const std::vector<std::string>& args, FlagOrder order) {
  const std::vector<Flag> flags = {{.name = "nodes", .letter = 'N', .alias = "replicas", .value = "N"},
                                   {.name = "quiet", .letter = 'q'},
                                   {.name = "sync", .letter = 's', .value = "DIR", .implied = "."}};
  const auto parsed = parse(flags, args, order);
  if (!parsed.ok()) return parsed.error().message;
  std::string text;
  for (const auto& [name, value] : parsed->given) text += name + "=" + value + " ";
  return text + (parsed->words_after_dashes ? "-- " : "") + Join(parsed->words, ",");
}

TEST(Flags, TakeWholeNamesAndNoFlagAsAValue) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"a", "-sqN2", "--replicas", "-1", "b"}, "sync=. quiet=true nodes=2 nodes=-1 a,b"},
      {{"--nodes=", "a", "--sync", "b", "--sync=c"}, "nodes= sync=. sync=c a,b"},
      {{"--quiet=true", "--", "--nodes", "-"}, "quiet=true -- --nodes,-"},
      {{"a", "--", "-q"}, "a,-q"},
      {{"--node", "2"}, "unknown option '--node'"},
      {{"-qx"}, "unknown option '-x'"},
      {{"--quiet=no"}, "--quiet takes no value"},
      {{"--nodes", "--quiet"}, "--nodes needs a value"},
      {{"--nodes", "--", "a"}, "--nodes needs a value"},
      {{"-N"}, "--nodes needs a value"},
      {{std::string("--nodes=1\0"
                    "2",
                    11)},
       "an argument has a NUL byte"}};
  for (const auto& [args, expected] : cases)
    EXPECT_EQ(Parsed(ParseFlags, args, FlagOrder::kAnywhere), expected);
  EXPECT_EQ(Parsed(ParseFlags, {"-q", "run.sh", "--", "-N"}, FlagOrder::kBeforeWords),
            "quiet=true run.sh,--,-N");
}

TEST(Flags, ByGnuRulesTakeTheStartOfAName) {
  EXPECT_EQ(Parsed(ParseGnuFlags, {"--no", "--quiet", "-sq", "a"}, FlagOrder::kAnywhere),
            "nodes=--quiet sync=q a");
}

TEST(Address, ReadsTheUsualForms) {
  EXPECT_EQ(net::ParseHostPort("head")->Text(), "head:7460");
  EXPECT_EQ(net::ParseHostPort("HTTPS://10.0.0.1:80/")->Text(), "10.0.0.1:80");
  EXPECT_EQ(net::ParseHostPort("[::1]:80")->host, "::1");
  for (const char* text : {"", "http://head", "head:", "head:70000", "[::1", "::1"}) {
    EXPECT_FALSE(net::ParseHostPort(text).ok()) << text;
  }
}

}  // namespace
}  // namespace muster
