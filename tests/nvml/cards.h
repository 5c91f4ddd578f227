// The cards that the stand-ins for NVIDIA's libraries show. STAND_IN_GPUS names a directory with one folder
// for each card, "0", "1" and so on, whose files a test writes while the agent runs:
//   name, mig (how many devices), cpus (a mask), coherent, exclusive, device (the card's device file)
//   island (its NVLink group), switch_links, fabric (a state), fabric_error, clique
//   busy and arithmetic (percent), spins (its memory is idle, and it draws little power)
//   used (MiB), clock, throttle (a mask), ecc, remap_pending, action (for recovery)
//   pids and graphics (words PID or PID:MIB), contexts/PID (MiB, while that process lives)
//   lost, code (that every query returns), crash, register_error, cuda_error (from making a context)
//   xid (an event, for the MIG device xid_instance; it is deleted when it is delivered)
// Beside the folders, `error` has the code that nvmlInit returns, and `cuda_error` that of cuInit.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace stand_in {

inline constexpr unsigned kMaxCards = 64;

inline std::string Dir() {
  const char* dir = getenv("STAND_IN_GPUS");
  return dir != nullptr ? dir : "/nonexistent";
}

inline std::string PathOf(unsigned card, const std::string& key) {
  return Dir() + "/" + std::to_string(card) + "/" + key;
}

inline std::string Text(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

inline unsigned long long Number(const std::string& path) {
  return std::strtoull(Text(path).c_str(), nullptr, 0);
}
inline unsigned long long Number(unsigned card, const std::string& key) { return Number(PathOf(card, key)); }
inline bool Has(unsigned card, const std::string& key) {
  return access(PathOf(card, key).c_str(), F_OK) == 0;
}

inline unsigned CountCards() {
  unsigned count = 0;
  while (count < kMaxCards && Has(count, "name")) ++count;
  return count;
}

// Slot 0 is the card, and the others are its MIG devices.
inline std::string UuidOf(unsigned card, unsigned slot) {
  const std::string name = Dir().substr(Dir().rfind('/') + 1) + "-" + std::to_string(card);
  return slot == 0 ? "GPU-" + name : "MIG-" + name + "-" + std::to_string(slot - 1);
}

// From an address such as 0000:3b:00.0.
inline unsigned CardAt(const char* address) { return std::strtoul(address + sizeof("0000"), nullptr, 16); }

}  // namespace stand_in
