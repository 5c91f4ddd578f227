// A libcuda.so.1 for tests. It numbers the cards as CUDA does: those that the process can open, and of them
// those that CUDA_VISIBLE_DEVICES lists, up to its first entry that names none.
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <sstream>
#include <vector>

#include "tests/nvml/cards.h"

namespace {

constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;

struct Visible {
  unsigned card;
  std::string uuid;
};

bool CanOpen(unsigned card) {
  const int fd = open(stand_in::PathOf(card, "device").c_str(), O_RDONLY);
  if (fd >= 0) close(fd);
  return (fd >= 0 || errno != EPERM) && stand_in::Number(card, "lost") == 0;
}

std::vector<Visible> VisibleCards() {
  std::vector<Visible> numbered;
  std::vector<Visible> named;
  for (unsigned card = 0; card < stand_in::CountCards(); ++card) {
    if (!CanOpen(card)) continue;
    numbered.push_back({card, stand_in::UuidOf(card, 0)});
    for (unsigned slot = 0; slot <= stand_in::Number(card, "mig"); ++slot)
      named.push_back({card, stand_in::UuidOf(card, slot)});
  }
  const char* listed = getenv("CUDA_VISIBLE_DEVICES");
  if (listed == nullptr) return numbered;
  for (size_t at = 0; at < numbered.size(); ++at)
    named.push_back({static_cast<unsigned>(at), std::to_string(at)});
  std::vector<Visible> visible;
  std::istringstream entries(listed);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto found = std::ranges::find(named, entry, &Visible::uuid);
    if (found == named.end()) break;
    visible.push_back(entry.find('-') == std::string::npos ? numbered[found->card] : *found);
  }
  return visible;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) {
  const auto error = static_cast<int>(stand_in::Number(stand_in::Dir() + "/cuda_error"));
  return error == 0 && VisibleCards().empty() ? kNoDevice : error;
}

int cuGetErrorString(int code, const char** text) {
  *text = code == 802 ? "system not yet initialized" : "unknown error";
  return 0;
}

int cuDeviceGet(int* device, int number) {
  *device = number;
  return static_cast<size_t>(number) < VisibleCards().size() ? 0 : kInvalidDevice;
}

int cuDeviceGetByPCIBusId(int* device, const char* address) {
  const std::vector<Visible> visible = VisibleCards();
  return cuDeviceGet(device,
                     static_cast<int>(std::ranges::find(visible, stand_in::CardAt(address), &Visible::card) -
                                      visible.begin()));
}

int cuDevicePrimaryCtxRetain(void** /*context*/, int device) {
  return static_cast<int>(stand_in::Number(VisibleCards().at(device).card, "cuda_error"));
}

int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }

// For the tests' own programs: the UUIDs of the GPUs that CUDA would give them, with spaces.
const char* standInVisibleGpus() {
  static std::string text;
  text.clear();
  for (const Visible& each : VisibleCards()) text += each.uuid + " ";
  return text.c_str();
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
