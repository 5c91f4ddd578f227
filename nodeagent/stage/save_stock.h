// Saved files that are on this node already, so that a restore can move them into place instead of fetching
// them. They come from the last attempt or, on a spare, from following the job's saves.
#pragma once

#include "nodeagent/saving/tracker.h"
#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

class SaveStock {
 public:
  explicit SaveStock(StageContext& context) : context_(context), dir_(context.dir().UserDir() + "/stock") {}

  // Removes `path` of the tracker's area, with all below it. The files that are as they were saved go to the
  // stock.
  Status TakeOver(saving::Tracker& tracker, const std::string& path);
  // Makes the stock hold the files of `trees`, and no others.
  Status Follow(const std::vector<trees::Entries>& trees);
  // Restores `entries` below `dir`, and fetches only what the stock lacks.
  Status Restore(const Result<trees::Entries>& entries, const std::string& dir, const std::string& activity);
  void Clear() const { (void)RemoveTree(dir_); }

 private:
  StageContext& context_;
  // Each file is named after its content.
  std::string dir_;
};

}  // namespace muster::stage
