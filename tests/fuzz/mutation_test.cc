// The fuzz targets on seeded mutations of their examples, so that they run without libFuzzer too.
#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

void RunMutations(const Target& target) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(target.example);
    for (int edits = round % 5; edits > 0 && !bytes.empty(); --edits) {
      const size_t at = random() % bytes.size();
      const std::string piece = random() % 2 == 0 ? bytes.substr(random() % bytes.size(), random() % 4)
                                                  : std::string(1, static_cast<char>(random()));
      bytes.replace(at, random() % 3, piece);
    }
    target.run(bytes);
  }
  std::_Exit(0);
}

TEST(FuzzTargetsDeathTest, KeepTheirPropertiesOnDamagedInput) {
  for (const Target& target : Targets()) {
    EXPECT_EXIT(RunMutations(target), testing::ExitedWithCode(0), "") << target.name;
  }
}

}  // namespace
}  // namespace muster::fuzz
