// The lines of LogChannel::kFindings, in which a supervisor records what it finds beside a job's output.
// Their fields are separated by tabs:
//   scalar MICROS STEP EPOCH VALUE NAME   A value from a logger's file. EPOCH may be empty.
//   rename OLD NEW                        The scalars so far that are named OLD belong to NEW.
//   software IMAGE_DIGEST                 Begins a new list of what the job runs on.
//   package NAME VERSION                  An entry of that list.
//   built NAME VERSION                    An entry of that list's `built`.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace muster {

struct Scalar {
  std::string name;
  double value = 0;
  double step = 0;
  std::optional<double> epoch = {};
  int64_t micros = 0;
};

struct Renaming {
  std::string from;
  std::string to;
};

struct Software {
  std::string image_digest;
  // Versions by name. A conda package's name starts with "conda:".
  std::map<std::string, std::string> packages = {};
  // If the job has changed the environment that was built for it: the versions as they were built.
  std::map<std::string, std::string> built = {};

  bool operator==(const Software&) const = default;
};

inline constexpr size_t kMaxPackages = 2000;

// Names must be printable.
std::string ToLine(const Scalar& scalar);
std::string ToLine(const Renaming& renaming);
std::string ToLines(const Software& software);
std::optional<Renaming> ReadRenaming(std::string_view line);
// Returns the scalar that `line` has, or else applies the line to `software`. Passes over a malformed line.
std::optional<Scalar> ReadFinding(std::string_view line, Software& software);

}  // namespace muster
