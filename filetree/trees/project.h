// Which files of a directory go into a job's snapshot. python/muster/_project.py makes the same choice.
#pragma once

#include <optional>
#include <string>

#include "filetree/trees/source.h"

namespace muster::trees {

struct Project {
  // The entries have no blobs yet.
  Entries entries;
  // The error of the first repository that git could not describe. Files that this repository tracks, but
  // that match an ignore rule, may be missing from `entries`.
  std::optional<Error> git_failure;
  // The outermost paths that the rules have left out.
  std::vector<std::string> left_out = {};
};

// Of these rules, the first that applies to a path decides:
//  1. .git, .muster, virtual environments (which cannot be moved) and the paths `without` stay out.
//  2. What .musterignore names stays out, and what it names with "!" goes in.
//  3. What git tracks goes in.
//  4. What git ignores stays out. Each submodule or nested repository has its own rules.
// What cannot be read is recorded in `source`. Fails with kInterrupted once
// `gives_up` returns true.
Result<Project> ListProject(
    Source& source, const std::vector<std::string>& without,
    const std::function<bool()>& gives_up = [] { return false; });

}  // namespace muster::trees
