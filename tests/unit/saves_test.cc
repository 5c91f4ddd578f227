#include <array>
#include <random>

#include "common/base/format.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"
#include "scheduler/blobs/inherit.h"
#include "scheduler/blobs/listing.h"
#include "tests/support.h"

namespace muster::blobs {
namespace {

using testing::ElementsAre;
using testing::Key;
using testing::Pair;
using Contents = std::map<std::string, std::string>;

// A content of "/" makes a directory, and one of "-" a removal.
trees::Entries EntriesOf(const Contents& contents, int64_t modified_ns = 0) {
  trees::Entries entries;
  for (const auto& [path, content] : contents) {
    pb::FileEntry& entry = entries[path];
    entry.set_path(path);
    entry.set_modified_ns(modified_ns);
    entry.set_kind(content == "/"   ? pb::FileEntry::DIRECTORY
                   : content == "-" ? pb::FileEntry::REMOVED
                                    : pb::FileEntry::LINK);
    if (entry.kind() == pb::FileEntry::LINK) entry.set_target(content);
    entry.set_is_log(saves::IsLogName(path));
  }
  return entries;
}

Contents FilesOf(const trees::Entries& entries) {
  Contents contents;
  for (const auto& [path, entry] : entries) {
    if (entry.kind() == pb::FileEntry::LINK) contents[path] = entry.target();
  }
  return contents;
}

pb::Attempt GangOf(int replicas, const std::string& uid = "first") {
  pb::Attempt attempt;
  attempt.set_uid(uid);
  for (int position = 0; position < replicas; ++position)
    attempt.add_replicas()->set_name(Format("node-{}", position));
  return attempt;
}

void MergeOne(uint32_t position, const trees::Entries& entries, const pb::Attempt& attempt,
              trees::Entries& tree) {
  Merge(std::array{Changes{position, entries}}, attempt, pb::Area::OUTPUT, tree);
}

void CompareSplitWithWhole(saves::Area area) {
  std::mt19937 random(1);
  Contents filling;
  for (int number = 0; number < 2500; ++number) filling[Format("{}{}", "abc"[number % 3], number)] = "old";
  trees::Entries whole;
  MergeOne(0, EntriesOf(filling), GangOf(3), whole);
  SplitTree split(whole);
  for (int step = 0; step < 150; ++step) {
    trees::Entries entries;
    for (uint32_t count = 1 + random() % 3; count > 0; --count) {
      std::string path(1, "abc"[random() % 3]);
      while (random() % 2 == 0) path += std::array{"/a", "/b", "1", ".node-1"}.at(random() % 4);
      const trees::Entries one = EntriesOf({{path, std::array{"/", "-", "x", "y"}.at(random() % 4)}}, step);
      trees::Apply(one.at(path), entries);
    }
    const std::array changes = {Changes{static_cast<uint32_t>(random() % 3), entries}};
    const pb::Attempt attempt = GangOf(3, std::to_string(step / 40));

    Merge(changes, attempt, area, whole);
    Merge(changes, attempt, area, split);
    trees::Entries joined;
    split.Select("", joined);
    ASSERT_EQ(trees::Encode(joined)->name, trees::Encode(whole)->name) << step;
  }
  EXPECT_GT(split.parts().size(), 2);
}

TEST(Merging, ASplitTreeEndsUpLikeAWholeOne) {
  CompareSplitWithWhole(pb::Area::OUTPUT);
  CompareSplitWithWhole(pb::Area::CHECKPOINT);
}

TEST(Merging, RivalsEndUpAlikeInAnyOrderAndWhenRepeated) {
  std::vector<uint32_t> order = {0, 0, 1, 1, 2, 2};
  do {
    trees::Entries tree;
    for (const uint32_t position : order)
      MergeOne(position, EntriesOf({{"f", std::to_string(position)}}), GangOf(3), tree);
    ASSERT_THAT(FilesOf(tree), ElementsAre(Pair("f", "0"), Pair("f.node-1", "1"), Pair("f.node-2", "2")));
  } while (std::ranges::next_permutation(order).found);
}

TEST(Merging, AFileGivesWayToAnotherReplicasDirectory) {
  const std::array own = {EntriesOf({{"x", "0"}}), EntriesOf({{"x", "/"}, {"x/y", "1"}})};
  for (const uint32_t first : {0, 1}) {
    trees::Entries tree;
    for (const uint32_t position : {first, 1 - first}) MergeOne(position, own.at(position), GangOf(2), tree);
    EXPECT_THAT(tree, ElementsAre(Key("x"), Key("x.node-0"), Key("x/y")));
  }
}

TEST(Merging, ARemovalSparesWhatAnotherReplicaHasWrittenUnlessItIsForAll) {
  trees::Entries tree;
  MergeOne(0, EntriesOf({{"d", "/"}, {"d/old", "old"}}), GangOf(2), tree);
  MergeOne(1, EntriesOf({{"d/shard", "1"}}), GangOf(2, "second"), tree);
  trees::Entries removals = EntriesOf({{"d", "-"}, {"d/old", "-"}, {"d/shard", "-"}});
  MergeOne(0, removals, GangOf(2, "second"), tree);
  EXPECT_THAT(tree, ElementsAre(Key("d"), Key("d/shard")));
  removals.at("d").set_with_contents(true);
  MergeOne(0, removals, GangOf(2, "second"), tree);
  EXPECT_TRUE(tree.empty());
}

TEST(Merging, EveryReplicaGetsBackWhatItWroteAndTheTreeStaysValid) {
  constexpr int kReplicas = 3;
  const std::array<std::string, 6> names = {
      "a", "a.node-1", "a.node-1.2", "b", std::string(255, 'n'), std::string(254, 'n')};
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    trees::Entries tree;
    std::array<Contents, kReplicas> written;
    for (int step = 0; step < 40; ++step) {
      const uint32_t position = random() % kReplicas;
      const std::string path = (random() % 2 == 0 ? "dir/" : "") + names.at(random() % names.size());
      const std::string content =
          written.at(position).contains(path) && random() % 3 == 0 ? "-" : std::to_string(random() % 3);
      content == "-" ? (void)written.at(position).erase(path) : (void)(written.at(position)[path] = content);
      MergeOne(position, EntriesOf({{path, content}}), GangOf(kReplicas), tree);
      const trees::Encoded encoded = *trees::Encode(tree);
      const auto decoded = trees::Decode(
          encoded.name, [&](const std::string& name) { return Result<std::string>(encoded.blobs.at(name)); });
      ASSERT_EQ(Outcome(decoded), "ok") << seed;
      for (const auto& [name, entry] : tree) ASSERT_LE(BaseName(name).size(), 255);
      for (uint32_t each = 0; each < kReplicas; ++each)
        ASSERT_THAT(FilesOf(saves::AsSeenBy(each, tree)), testing::IsSupersetOf(written.at(each))) << seed;
    }
  }
}

class Saves : public testing::Test {
 protected:
  pb::FileState::Final PartOf(const Contents& contents, uint32_t position = 0) {
    pb::FileState::Final part;
    part.set_position(position);
    part.mutable_changes()->set_workspace(*trees_.Write(EntriesOf(contents)));
    return part;
  }
  void Save(const Contents& contents, bool is_whole = false) {
    ASSERT_EQ(Outcome(SaveBuilder(trees_, attempt_, state_, ++now_).AddSave({PartOf(contents)}, is_whole)),
              "ok");
  }
  void Restart() {
    attempt_.set_uid(attempt_.uid() + "+");
    state_.clear_progressed();
  }
  const trees::Entries& Workspace(const pb::FileSet& files) { return **trees_.Read(files.workspace()); }
  Contents Fallback() { return FilesOf(Workspace(state_.saved().fallback())); }

  TempDir dir_;
  BlobStore store_{{dir_.path(), uint64_t{1} << 30, 0, [](const std::string&) { return TreesByReferrer(); },
                    [] { return Millis(0); }}};
  PartCache parts_;
  TreeCache trees_{store_, parts_, "owner"};
  pb::Attempt attempt_ = GangOf(2);
  pb::FileState state_;
  int64_t now_ = 0;
};

TEST_F(Saves, ACheckpointWithPausesHasOneFallback) {
  Save({{"ckpt-1", "/"}, {"ckpt-1/shard-1", "1"}, {"ckpt-1/shard-2", "1"}, {"ckpt-1/meta", "1"}});
  const Contents first = FilesOf(Workspace(state_.saved().files()));
  for (const Contents& part : {Contents{{"ckpt-2", "/"}},
                               {{"ckpt-2/shard-1", "2"}},
                               {{"ckpt-2/shard-2", "2"}},
                               {{"ckpt-2/meta", "2"}}}) {
    Save(part);
    EXPECT_EQ(Fallback(), first);
    EXPECT_FALSE(Workspace(state_.saved().fallback()).contains("ckpt-2"));
  }
  Save({{"ckpt-3", "/"}, {"ckpt-3/shard-1", "3"}});
  EXPECT_EQ(Fallback().size(), 6);
}

TEST_F(Saves, FilesThatAreOverwrittenInTurnAreOneCheckpoint) {
  for (const std::string step : {"1", "2"}) {
    Save({{"model.pt", step}});
    Save({{"optimizer.pt", step}});
  }
  EXPECT_THAT(Fallback(), ElementsAre(Pair("model.pt", "1"), Pair("optimizer.pt", "1")));
}

TEST_F(Saves, LogsAndConfigurationsAreNoProgressAndLogsReachTheFallback) {
  Save({{"model.pt", "1"}});
  Save({{"model.pt", "2"}});
  Restart();
  Save({{"train.log", "text"}, {"version_1", "/"}, {"version_1/hparams.yaml", "x"}, {"model.pt", "2"}});
  EXPECT_FALSE(state_.progressed());
  EXPECT_THAT(Fallback(), ElementsAre(Pair("model.pt", "1"), Pair("train.log", "text")));
  Save({{"model.pt", "3"}}, true);
  EXPECT_TRUE(state_.progressed());
  EXPECT_FALSE(state_.saved().has_fallback());
}

TEST_F(Saves, TheFinalFilesOfAGangAreOneCheckpoint) {
  for (const uint32_t position : {0, 1}) {
    const auto part =
        PartOf({{Format("step-1/shard-{}", position), "1"}, {Format("{}.log", position), "text"}}, position);
    ASSERT_EQ(Outcome(SaveBuilder(trees_, attempt_, state_, ++now_).AddFinal(part)), "ok");
  }
  EXPECT_EQ(FilesOf(Workspace(state_.ending().files())).size(), 4);
  EXPECT_THAT(Workspace(state_.ending().fallback()), ElementsAre(Key("0.log"), Key("1.log")));
  EXPECT_THAT(Workspace(state_.saved().files()), ElementsAre(Key("0.log"), Key("1.log")));
}

TEST_F(Saves, OfInheritedFilesTheLaterWrittenWins) {
  pb::JobSpec spec;
  spec.set_dir("/project");
  spec.set_snapshot(*trees_.Write(EntriesOf({{"edited", "snapshot"}, {"old", "snapshot"}}, 20)));
  Heritage heritage{{{"1", "/project"}, {"2", "/project/sub"}, {"3", "/"}}};
  heritage.predecessors[0].save.mutable_files()->set_workspace(
      *trees_.Write(EntriesOf({{"edited", "1"}, {"sub/f", "1"}}, 10)));
  heritage.predecessors[1].save.mutable_files()->set_workspace(*trees_.Write(EntriesOf({{"f", "2"}}, 15)));
  heritage.predecessors[2].save.mutable_files()->set_workspace(
      *trees_.Write(EntriesOf({{"project/old", "3"}, {"other", "3"}}, 30)));
  ASSERT_EQ(Outcome(Inherit(trees_, spec, heritage, state_)), "ok");
  EXPECT_THAT(FilesOf(**trees_.Read(state_.saved().files().inherited())),
              ElementsAre(Pair("old", "3"), Pair("sub/f", "2")));
  EXPECT_THAT(state_.notes(),
              testing::Contains("'edited' is as the snapshot has it, which was written later than in job 1"));
}

TEST_F(Saves, LinksThatLeadRoundInCirclesGiveAFiniteListing) {
  const std::array<std::string, 5> paths = {"", "a", "d", "d/a", "d/b"};
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    ListingSource source{.owner = "owner"};
    for (const saves::Area area : saves::kAreas) {
      trees::Entries entries = EntriesOf({{"a", "/x"}, {"d", "/"}, {"d/a", "/x"}, {"d/b", "/x"}});
      for (auto& [path, entry] : entries) {
        if (entry.kind() != pb::FileEntry::LINK) continue;
        entry.mutable_leads_to()->set_area(saves::kAreas.at(random() % saves::kAreas.size()));
        entry.mutable_leads_to()->set_path(paths.at(random() % paths.size()));
      }
      saves::SetTree(source.files, area, *trees_.Write(entries));
    }
    const auto listing = ListFiles(store_, source);
    ASSERT_EQ(Outcome(listing), "ok") << seed;
    ASSERT_LT(listing->entries.size(), 50) << seed;
  }
}

}  // namespace
}  // namespace muster::blobs
