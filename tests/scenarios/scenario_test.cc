#include "common/base/text.h"
#include "common/os/process.h"
#include "tests/scenarios/world.h"

namespace muster::scenario {
namespace {

// Tests run in tests/.
std::vector<std::string> ScenarioNames() {
  std::vector<std::string> names;
  const auto files = ListDir("scenarios");
  MUSTER_CHECK(files.ok());
  for (const std::string& file : *files) {
    if (file.ends_with(".txt")) names.push_back(file.substr(0, file.size() - 4));
  }
  return names;
}

// The same file, with what really happens after each "----".
std::string Replay(std::string_view text) {
  World world;
  std::string result;
  std::vector<std::string> commands;
  bool in_expectation = false;
  for (const std::string_view line : Split(Trim(text), '\n')) {
    in_expectation = in_expectation && !line.empty();
    if (in_expectation) continue;
    result.append(line).append("\n");
    if (line == "----") {
      result += world.Run(std::exchange(commands, {}));
      in_expectation = true;
    } else if (!line.empty() && !line.starts_with('#')) {
      commands.emplace_back(line);
    }
  }
  EXPECT_THAT(commands, testing::IsEmpty()) << "the last commands have no ---- after them";
  return result;
}

class Scenario : public testing::TestWithParam<std::string> {};

TEST_P(Scenario, Replays) {
  const std::string path = "scenarios/" + GetParam() + ".txt";
  const std::string expected = *ReadFile(path, 1 << 20);
  const std::string actual = Replay(expected);
  if (!GetEnv("MUSTER_UPDATE_SCENARIOS").empty()) MUSTER_CHECK(WriteFile(path, actual, 0644).ok());
  EXPECT_EQ(expected, actual);
}

INSTANTIATE_TEST_SUITE_P(Core, Scenario, testing::ValuesIn(ScenarioNames()),
                         [](const auto& named) { return named.param; });

}  // namespace
}  // namespace muster::scenario
