#include <unistd.h>

#include <array>
#include <random>

#include "common/base/format.h"
#include "common/net/pki.h"
#include "filetree/saves/tickets.h"
#include "filetree/stores/bucket.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"
#include "filetree/trees/unpacker.h"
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

TEST(AwsProfile, DropsQuotesAndEmptyValues) {
  const auto keys = stores::ParseAwsProfile("[default]\na = \"b\"\nc='d'\ne = \"\nregion =\n", "default");
  EXPECT_THAT(*keys, testing::ElementsAre(testing::Pair("a", "b"), testing::Pair("c", "d"),
                                          testing::Pair("e", "\"")));
}

std::string LittleEndian(uint32_t number, int bytes) {
  std::string text;
  for (; bytes > 0; --bytes, number >>= 8) text += static_cast<char>(number);
  return text;
}

// A file in a zip. With method 8, it has deflate's uncompressed blocks, and its sizes come after it.
std::string Zipped(std::string_view content, int method) {
  const std::string size = LittleEndian(method == 8 ? 0 : content.size(), 4);
  const std::string header = "PK\3\4" + std::string(4, '\0') + LittleEndian(method, 2) +
                             std::string(8, '\0') + size + size + LittleEndian(4, 2) + LittleEndian(5, 2) +
                             "nameextra";
  if (method != 8) return header + std::string(content);
  std::string blocks;
  for (size_t at = 0; at < content.size(); at += 60'000) {
    const std::string_view block = content.substr(at, 60'000);
    blocks += LittleEndian(at + block.size() == content.size() ? 1 : 0, 1) + LittleEndian(block.size(), 2) +
              LittleEndian(~block.size(), 2) + std::string(block);
  }
  return header + blocks + "PK\7\10" + std::string(20, '\1');
}

TEST(Unpacker, GivesTheLargeBlobsOfAZipHoweverItArrives) {
  const std::string large = std::string(kBlobBytes, 'a') + std::string(100'000, 'b');
  const std::string zip = Zipped("", 0) + Zipped(large, 8) + Zipped("small", 8) + Zipped(large, 0) +
                          Zipped(large, 14) + Zipped(large, 0);
  const std::vector expected = {large.substr(0, kBlobBytes), large.substr(kBlobBytes)};
  for (const size_t step : {size_t{7}, size_t{60'001}, zip.size()}) {
    Unpacker unpacker(Packing::kZip);
    std::vector<std::string> blobs;
    for (size_t at = 0; at < zip.size(); at += step) {
      for (std::string_view rest = std::string_view(zip).substr(at, step); !rest.empty();)
        unpacker.Feed(rest, blobs, blobs.size() + 1);
    }
    ASSERT_EQ(blobs.size(), 4) << step;
    for (size_t at = 0; at < blobs.size(); ++at) EXPECT_TRUE(blobs[at] == expected[at % 2]) << step;
  }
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
  blobs::TreesByReferrer stored;
  blobs::BlobStore store({dir.path(), uint64_t{1} << 20, 0, [&](const std::string&) { return stored; },
                          [] { return Millis(0); }});
  const auto has = [&](const std::string& content) { return store.Get("owner", {NameOf(content)}).ok(); };
  const auto collect = [&](int times) {
    while (times-- > 0) ASSERT_TRUE(store.Collect().ok());
  };
  const std::string tree =
      *store.Write("owner", *Encode({{"f", EntryAt("f", pb::FileEntry::FILE, "needed")}}));
  EXPECT_EQ(store.Offer("owner", tree)->missing(0), NameOf("needed"));
  ASSERT_TRUE(store.Put("owner", {Compress("needed"), Compress("stray")}).ok());
  collect(24);
  EXPECT_TRUE(has("needed"));
  EXPECT_FALSE(has("stray"));
  store.CollectorOf("owner").Refer(1, stored[1] = {tree}, true);
  store.CollectorOf("owner").Release(tree);
  collect(24);
  EXPECT_TRUE(has("needed"));
  stored.clear();
  store.CollectorOf("owner").Refer(1, {}, true);
  collect(11);
  // It has only been set aside.
  EXPECT_TRUE(has("needed"));

  collect(24);
  EXPECT_FALSE(has("needed"));
}

TEST(BlobUses, CountsAgreeWithASearchFromScratch) {
  std::mt19937 random(1);
  std::map<std::string, std::string> disk;
  std::map<uint64_t, std::set<std::string>> needed_by;
  blobs::BlobUses uses(
      {[&](const std::string& name) {
         return disk.contains(name) ? Result<std::string>(disk.at(name)) : Error{ErrorCode::kNotFound, name};
       },
       [&](const std::string& name) { return disk.contains(name) ? disk.at(name).size() : 0; },
       [](const std::string&) {}});
  for (int step = 0; step < 500; ++step) {
    Entries entries;
    std::map<std::string, std::string> written;
    for (uint32_t count = random() % 4; count > 0; --count) {
      const std::string content = std::to_string(random() % 12);
      entries[content] = EntryAt(content, pb::FileEntry::FILE, written[NameOf(content)] = content);
    }
    Encoded tree = *Encode(entries);
    written.merge(tree.blobs);
    const uint64_t referrer = 1 + random() % 5;
    needed_by.erase(referrer);
    for (const auto& [name, content] : written) {
      disk[name] = content;
      uses.Note(name);
      if (!entries.empty()) needed_by[referrer].insert(name);
    }
    uses.Refer(referrer, entries.empty() ? std::vector<std::string>() : std::vector{tree.name});
    for (const std::string& name : uses.TakeUnused()) disk.erase(name);
    std::set<std::string> needed;
    for (const auto& [each, names] : needed_by) needed.insert(names.begin(), names.end());
    ASSERT_TRUE(std::ranges::equal(needed, disk, {}, {}, [](const auto& each) { return each.first; }))
        << step;
  }
}

// The expected signature is the one that botocore makes.
TEST(Bucket, SignsAsAwsDoes) {
  const stores::Bucket bucket({"https://s3.example.org:9000", "eu-west-1", "KEY", "secret"}, "lab");
  EXPECT_THAT(bucket.Sign("GET", "a b/\xC3\xA9+=", {}, 1'800'000'000).url,
              HasSubstr("X-Amz-Signature=6f798d650a1843fed89659324cf3df90097e7e0be58b552c67b68152f39b53dc"));
}

TEST(Tickets, OnlyTheAuthoritysUnexpiredOnesCount) {
  const auto sign = [](const net::Credential& authority, const pb::Grant& grant) {
    pb::Ticket ticket;
    ticket.set_grant(grant.SerializeAsString());
    ticket.set_signature(net::SignBytes(authority.key, saves::SignedPartOf(ticket)));
    return ticket;
  };
  const net::Credential authority = net::MakeAuthority("test");
  pb::Grant grant;
  grant.set_expires_ms(1000);
  grant.add_names("one");
  pb::Ticket ticket = sign(authority, grant);
  EXPECT_EQ(Outcome(saves::ReadTicket(ticket, authority.certificate, Millis(1000))), "ok");
  EXPECT_THAT(Outcome(saves::ReadTicket(ticket, authority.certificate, Millis(1001))), HasSubstr("expired"));
  EXPECT_THAT(
      Outcome(saves::ReadTicket(sign(net::MakeAuthority("test"), grant), authority.certificate, Millis(0))),
      HasSubstr("not from this cluster"));
  grant.add_names("two");
  ticket.set_grant(grant.SerializeAsString());
  EXPECT_THAT(Outcome(saves::ReadTicket(ticket, authority.certificate, Millis(0))),
              HasSubstr("not from this cluster"));
}

TEST(BlobStore, RefusesANewerFormat) {
  const TempDir dir;
  ASSERT_TRUE(WriteFile(dir.path() + "/.format", "3").ok());
  EXPECT_THAT(Outcome(blobs::BlobStore::Prepare(dir.path())), HasSubstr("have format 3"));
}

}  // namespace
}  // namespace muster::trees
