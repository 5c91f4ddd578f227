#include "client/session/log_reader.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "joblog/log_frames.h"
#include "scheduler/logs/reader.h"
#include "scheduler/logs/writer.h"
#include "tests/support.h"

namespace muster::logs {
namespace {

std::string Frame(std::string_view data, int64_t micros = 1) {
  std::string bytes;
  AppendFrames(micros, data, 0, bytes);
  return bytes;
}

std::string Text(const auto& pieces) {
  std::string text;
  for (const pb::LogPiece& piece : pieces) text += piece.data();
  return text;
}

class LogFiles : public testing::Test {
 protected:
  static pb::StreamId Stream(uint32_t rank) {
    pb::StreamId stream;
    stream.set_rank(rank);
    return stream;
  }

  pb::LogAck Append(uint64_t offset, const std::string& frames, uint32_t rank = 0) {
    std::vector<pb::LogChunk> chunks(1);
    *chunks[0].mutable_stream() = Stream(rank);
    chunks[0].set_offset(offset);
    chunks[0].set_frames(frames);
    return writer_.Append(chunks)->at(0);
  }

  [[nodiscard]] Source SourceOf(uint32_t rank) const { return {StreamPath(dir_.path(), Stream(rank)), rank}; }
  [[nodiscard]] std::string Stored() const { return Text(ReadPage({{SourceOf(0)}})->pieces); }

  TempDir dir_;
  Writer writer_{dir_.path(), 0};
};

TEST_F(LogFiles, KeepEachByteOnceWhateverIsSentAgain) {
  const uint64_t size = Frame("a").size();
  EXPECT_EQ(Append(0, Frame("a")).stored(), size);
  EXPECT_EQ(Append(0, Frame("a") + Frame("b")).stored(), 2 * size);
  EXPECT_EQ(Append(0, Frame("a")).stored(), 2 * size);
  const pb::LogAck gap = Append(3 * size, Frame("d"));
  EXPECT_EQ(gap.verdict(), pb::LogAck::REWIND);
  EXPECT_EQ(gap.stored(), 2 * size);
  EXPECT_EQ(Stored(), "ab");
}

TEST_F(LogFiles, LoseOneFrameToAnyFlippedBitAndSaySo) {
  const std::string frames = Frame("one\n") + Frame("two\n") + Frame("six\n");
  Append(0, frames);
  Source source = SourceOf(0);
  source.known_size = frames.size();
  for (size_t bit = 0; bit < 8 * frames.size(); ++bit) {
    std::string damaged = frames;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    ASSERT_TRUE(WriteFile(source.path, damaged).ok());
    std::string text;
    int notices = 0;
    source.offset.reset();
    for (bool more = true; more;) {
      const Page page = *ReadPage({{source}});
      for (const pb::LogPiece& piece : page.pieces)
        piece.gap_bytes() > 0 ? (void)++notices : (void)text.append(piece.data());
      source.offset = page.offsets[0];
      more = page.more;
    }
    EXPECT_EQ(text, std::string("one\ntwo\nsix\n").erase(bit / 8 / Frame("one\n").size() * 4, 4)) << bit;
    EXPECT_EQ(notices, 1) << bit;
  }
}

TEST_F(LogFiles, MendAnEndThatACrashTore) {
  const std::string frames = Frame("one\n") + Frame("two\n");
  Append(0, frames);
  for (size_t cut = 0; cut < frames.size(); ++cut) {
    ASSERT_TRUE(WriteFile(SourceOf(0).path, frames.substr(0, cut)).ok());
    EXPECT_EQ(Stored(), cut < frames.size() / 2 ? "" : "one\n");
    writer_ = Writer(dir_.path(), 0);
    EXPECT_EQ(Append(0, frames).stored(), frames.size());
    EXPECT_EQ(Stored(), "one\ntwo\n");
  }
}

TEST_F(LogFiles, AreMergedByTimeAcrossPages) {
  // One process is far chattier than the other, so a page covers less time of it.
  std::array<std::string, 2> frames;
  for (int64_t time = 0; time < 400; ++time)
    AppendFrames(time, std::string(time % 2 == 0 ? 20'000 : 1, 'x'), 0, frames[time % 2]);
  Append(0, frames[0], 0);
  Append(0, frames[1], 1);
  Query query{{SourceOf(0), SourceOf(1)}};
  int64_t expected = 0;
  int pages = 0;
  for (bool more = true; more; ++pages) {
    const Page page = *ReadPage(query);
    for (const pb::LogPiece& piece : page.pieces) {
      // The end of a segment splits a write in two.
      if (ToMicros(piece.time()) != expected - 1) ++expected;
      ASSERT_EQ(ToMicros(piece.time()), expected - 1);
    }
    for (const int i : {0, 1}) query.sources[i].offset = page.offsets[i];
    more = page.more;
  }
  EXPECT_EQ(expected, 400);
  EXPECT_GT(pages, 1);
}

TEST_F(LogFiles, MarkWhatTheNodeHadToDrop) {
  std::vector<pb::LogChunk> chunks(1);
  chunks[0].set_frames(Frame("end"));
  chunks[0].set_offset(5 * kSegmentBytes);
  chunks[0].set_gap_from(kSegmentBytes);
  EXPECT_EQ(writer_.Append(chunks)->at(0).verdict(), pb::LogAck::REWIND);
  // A node keeps at least its first segment.
  Append(0, Frame(std::string(kSegmentBytes, 'x')).substr(0, kSegmentBytes));
  EXPECT_EQ(writer_.Append(chunks)->at(0).verdict(), pb::LogAck::STORED);
  Query query{{SourceOf(0)}};
  query.sources[0].offset = kSegmentBytes;
  EXPECT_THAT(Text(ReadPage(query)->pieces), testing::EndsWith("over the log quota are left out here\nend"));
}

TEST_F(LogFiles, GiveWholeLastLinesHoweverTheyAreFramed) {
  Append(0, Frame("1\n2") + Frame("2\n3") + Frame("3") + Frame("3\n10%\r99%"));
  const std::vector<std::string> tails = {"", "10%\r99%", "333\n10%\r99%", "22\n333\n10%\r99%",
                                          "1\n22\n333\n10%\r99%"};
  for (uint32_t lines = 0; lines < 7; ++lines) {
    const Page page = *ReadPage({{SourceOf(0)}, lines});
    pb::ReadLogsResponse response;
    response.mutable_pieces()->Assign(page.pieces.begin(), page.pieces.end());
    cli::KeepLastLines(response, lines);
    EXPECT_EQ(Text(response.pieces()), tails[std::min(lines, 4U)]) << lines;
  }
  EXPECT_EQ(*LastLines(SourceOf(0).path, 2), "333\n99%");
  EXPECT_EQ(*LastLines(SourceOf(1).path, 2), "");
}

}  // namespace
}  // namespace muster::logs
