// What Muster parses itself. Each target takes any bytes, and aborts if a property does not hold.
#pragma once

#include <span>
#include <string_view>

namespace muster::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view bytes);
  // A valid input to start from.
  std::string_view example;
};

std::span<const Target> Targets();

}  // namespace muster::fuzz
