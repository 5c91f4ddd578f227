// The scheduler's algorithms without a cluster. It prints a trial's values, reads its loss, and so on.
#include <iostream>

#include "common/base/text.h"
#include "jobspec/search/validation.h"
#include "scheduler/tuning/suggest.h"

int main(int argc, char** argv) {
  namespace tuning = muster::tuning;
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() < 4 || args.size() % 2 != 0) {
    std::cerr << "usage: muster-sampler ALGORITHM SEED MIN MAX [MIN MAX]...\n";
    return 2;
  }
  muster::pb::Search search;
  search.set_objective("loss");
  search.set_algorithm(args[0]);
  search.set_seed(std::stoul(args[1]));
  for (size_t i = 2; i < args.size(); i += 2) {
    muster::pb::Parameter& parameter = *search.add_parameters();
    parameter.set_name("x" + std::to_string(i / 2));
    parameter.set_min(std::stod(args[i]));
    parameter.set_max(std::stod(args[i + 1]));
  }
  if (const muster::Status valid = muster::jobspec::CompleteSearch(search); !valid.ok()) {
    std::cerr << valid.error().Line() << '\n';
    return 2;
  }
  for (std::vector<tuning::Observation> history;;) {
    const tuning::Suggestion next = tuning::Suggest(search, history);
    std::cout << muster::Join(next.values, " ") << '\n' << std::flush;
    double loss = 0;
    if (!(std::cin >> loss)) return 0;
    history.push_back(
        {next.point, tuning::Observation::Fate::kScored, loss, static_cast<uint32_t>(history.size() + 1)});
  }
}
