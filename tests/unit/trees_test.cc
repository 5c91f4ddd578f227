#include <unistd.h>

#include <array>
#include <random>

#include "common/base/format.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"
#include "scheduler/blobs/blob_store.h"
#include "tests/support.h"

namespace muster::trees {
namespace {

using testing::HasSubstr;

pb::FileEntry EntryAt(const std::string& path, pb::FileEntry::Kind kind, const std::string& content = "") {
  pb::FileEntry entry;
  entry.set_path(path);
  entry.set_kind(kind);
  entry.set_size(content.size());
  if (!content.empty()) entry.add_blobs(NameOf(content));
  return entry;
}

Result<Entries> RoundTrip(const Entries& entries) {
  const Encoded tree = *Encode(entries);
  return Decode(tree.name, [&](const std::string& name) { return Result<std::string>(tree.blobs.at(name)); });
}

TEST(Trees, AnyChangesLeaveATreeThatCanBeWritten) {
  std::mt19937 random(1);
  Entries entries;
  for (int step = 0; step < 2000; ++step) {
    std::string path(1, static_cast<char>('a' + random() % 2));
    while (random() % 3 != 0) {
      path += std::string(random() % 4 == 0 ? "." : "/") + static_cast<char>('a' + random() % 2);
    }
    Apply(EntryAt(path, static_cast<pb::FileEntry::Kind>(1 + random() % 4)), entries);
    const auto decoded = RoundTrip(entries);
    ASSERT_EQ(Outcome(decoded), "ok");
    ASSERT_EQ(decoded->size(), entries.size());
  }
}

TEST(Trees, WritingFollowsNoLinkThatIsThereAlready) {
  const TempDir outside;
  const TempDir dir;
  ASSERT_EQ(symlink(outside.path().c_str(), (dir.path() + "/sub").c_str()), 0);
  ASSERT_EQ(symlink((outside.path() + "/file").c_str(), (dir.path() + "/file").c_str()), 0);
  const auto write = [&](const std::string& path) {
    return Outcome(Write(
        {{path, EntryAt(path, pb::FileEntry::FILE, "x")}}, dir.path(), Purpose::kDeliver,
        [](const pb::FileEntry&, int) { return Result<std::string>("x"); }, [](uint64_t, uint64_t) {}));
  };
  EXPECT_THAT(write("sub/file"), HasSubstr("is in the way"));
  EXPECT_THAT(write("../file"), HasSubstr("not a path below"));
  EXPECT_EQ(write("file"), "ok");
  EXPECT_TRUE(ListDir(outside.path())->empty());
}

TEST(Trees, AFileThatIsReplacedAfterItsHashingIsStillReadWhole) {
  const TempDir dir;
  ASSERT_TRUE(WriteFile(dir.path() + "/c", "old").ok());
  Source source(dir.path());
  Entries entries = *source.List();
  source.Hash(entries, [](uint64_t, uint64_t) {});
  ASSERT_TRUE(ReplaceFile(dir.path() + "/c", "new").ok());
  EXPECT_EQ(*source.Read(entries.at("c"), 0), "old");
}

TEST(Trees, ABlobCannotUnpackToMoreThanItsLimit) {
  EXPECT_EQ(Decompress(Compress(std::string(kBlobBytes, 'x')))->size(), kBlobBytes);
  EXPECT_THAT(Outcome(Decompress(Compress(std::string(kBlobBytes + 1, 'x')))), HasSubstr("at most 2 MiB"));
  EXPECT_THAT(Outcome(Decompress(Compress("other"), NameOf("one"))), HasSubstr("damaged"));
}

TEST(Trees, AnEntryCannotTakeFarMoreMemoryThanItsBytes) {
  pb::FileEntry large = EntryAt("f", pb::FileEntry::FILE);
  large.set_size(20'000 * kBlobBytes);
  for (int index = 0; index < 20'000; ++index) large.add_blobs(NameOf(""));
  EXPECT_EQ(Outcome(RoundTrip({{"f", large}})), "ok");
  for (std::string& name : *large.mutable_blobs()) name.clear();
  EXPECT_THAT(Outcome(RoundTrip({{"f", large}})), HasSubstr("is not a tree"));
}

TEST(BlobStore, CollectsOnlyWhatNoJobAndNoUploadNeeds) {
  const TempDir dir;
  std::vector<pb::TreeList> stored(1);
  blobs::BlobStore store({dir.path(), uint64_t{1} << 20, 0, [&](const std::string&) { return stored; },
                          [] { return Millis(0); }});
  const auto has = [&](const std::string& content) { return store.Get("owner", {NameOf(content)}).ok(); };
  const auto collect = [&](int times) {
    while (times-- > 0) ASSERT_TRUE(store.Collect().ok());
  };
  const std::string tree = *store.Write("owner", {{"f", EntryAt("f", pb::FileEntry::FILE, "needed")}});
  EXPECT_EQ(store.Offer("owner", tree)->missing(0), NameOf("needed"));
  ASSERT_TRUE(store.Put("owner", {Compress("needed"), Compress("stray")}).ok());
  collect(24);
  EXPECT_TRUE(has("needed"));
  EXPECT_FALSE(has("stray"));
  stored[0].add_trees(tree);
  store.Release("owner", tree);
  collect(24);
  EXPECT_TRUE(has("needed"));
  stored.clear();
  store.NoteGarbage("owner");
  collect(11);
  // It has only been set aside.
  EXPECT_TRUE(has("needed"));
  store.NoteGarbage("owner");
  collect(24);
  EXPECT_FALSE(has("needed"));
}

TEST(BlobStore, RefusesANewerFormat) {
  const TempDir dir;
  ASSERT_TRUE(WriteFile(dir.path() + "/.format", "2").ok());
  EXPECT_THAT(Outcome(blobs::BlobStore::Prepare(dir.path())), HasSubstr("have format 2"));
}

}  // namespace
}  // namespace muster::trees
