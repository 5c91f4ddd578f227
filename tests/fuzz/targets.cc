#include "tests/fuzz/targets.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "client/slurm/columns.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/net/address.h"
#include "common/os/files.h"
#include "common/proto/json.h"
#include "filetree/stores/bucket.h"
#include "filetree/trees/ignore.h"
#include "filetree/trees/tree.h"
#include "filetree/trees/unpacker.h"
#include "joblog/log_frames.h"
#include "joblog/log_lines.h"
#include "joblog/metric_lines.h"
#include "jobspec/formats/begin.h"
#include "jobspec/formats/sbatch.h"
#include "jobspec/formats/script.h"
#include "jobspec/formats/slurm_job.h"
#include "jobspec/formats/yaml_spec.h"
#include "jobspec/model/advice.h"
#include "jobspec/model/array.h"
#include "jobspec/model/constraint.h"
#include "jobspec/model/data.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/notify.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "jobspec/search/template.h"
#include "jobspec/search/validation.h"
#include "nodeagent/supervisor/logger_formats.h"
#include "proto/api.pb.h"
#include "scheduler/config/config.h"
#include "scheduler/diagnosis/signatures.h"
#include "scheduler/diagnosis/traceback.h"
#include "scheduler/logs/writer.h"
#include "scheduler/metrics/stream.h"
#include "scheduler/replay/trace.h"
#include "scheduler/replication/file_walk.h"
#include "scheduler/tuning/suggest.h"
#include "tests/fuzz/node_targets.h"

namespace muster::fuzz {
namespace {

using namespace std::string_view_literals;

void Units(std::string_view bytes) {
  if (const auto duration = ParseDuration(bytes); duration.ok()) {
    MUSTER_CHECK(*duration >= Millis(0) && *ParseDuration(FormatDuration(*duration)) <= *duration);
  }
  if (const auto size = ParseMebibytes(bytes); size.ok()) {
    MUSTER_CHECK(*size <= 1 << 30 && ParseMebibytes(FormatMebibytes(*size)).ok());
  }
  if (const auto number = ParseInteger(bytes, -5, 5); number.ok()) {
    MUSTER_CHECK(*number >= -5 && *number <= 5);
  }
  if (const auto signal = ParseSignal(bytes); signal.ok()) MUSTER_CHECK(*signal > 0 && *signal <= 64);
}

void Addresses(std::string_view bytes) {
  const auto parsed = net::ParseAddresses(bytes);
  if (!parsed.ok()) return;
  MUSTER_CHECK(!parsed->empty() && parsed->size() <= net::kMaxSchedulers);
  MUSTER_CHECK(*net::ParseAddresses(net::JoinAddresses(*parsed)) == *parsed);
}

void MirroredPath(std::string_view bytes) {
  if (!replication::IsMirrored(bytes)) return;
  const std::string path = "/state/" + std::string(bytes);
  MUSTER_CHECK(Normalize(path) == path && (IsWithin(path, "/state/logs") || IsWithin(path, "/state/blobs")));
  if (const auto stream = logs::StreamAt(path))
    MUSTER_CHECK(logs::StreamPath("/state/logs", *stream) == path);
}

void Gpus(std::string_view bytes) {
  const auto parsed = jobspec::ParseMilligpus(bytes, 64);
  if (!parsed.ok()) return;
  MUSTER_CHECK(*parsed >= 0 && *parsed <= 64 * jobspec::kWholeGpu);
  MUSTER_CHECK(*jobspec::ParseMilligpus(jobspec::FormatGpus(jobspec::InGpus(*parsed)), 64) == *parsed);
}

void Text(std::string_view bytes) {
  MUSTER_CHECK(*SplitWords(ShellQuote(bytes)) == std::vector{std::string(bytes)});
  (void)SplitWords(bytes);
  const std::string shown = Printable(bytes);
  MUSTER_CHECK(IsUtf8(shown) && Printable(shown) == shown && Width(Shorten(shown, 5)) <= 5);
  if (jobspec::CheckOutputPattern(bytes).ok()) {
    MUSTER_CHECK(std::ranges::count(jobspec::ExpandOutputPattern(bytes, {.name = "/"}), '/') ==
                 std::ranges::count(bytes, '/'));
  }
}

void Lines(std::string_view bytes) {
  std::array<std::vector<std::string>, 2> lines;
  std::array<LineAssembler, 2> assemblers;
  assemblers[0].Feed(bytes, [&](std::string_view line) { lines[0].emplace_back(line); });
  for (const char& byte : bytes) {
    assemblers[1].Feed({&byte, 1}, [&](std::string_view line) { lines[1].emplace_back(line); });
  }
  MUSTER_CHECK(lines[0] == lines[1] && assemblers[0].unfinished() == assemblers[1].unfinished());
  const std::string clean = CleanLine(bytes, Colour::kDrop);
  MUSTER_CHECK(IsUtf8(clean) && clean.find_first_of("\033\r\n\a\b") == std::string::npos);
  MUSTER_CHECK(IsUtf8(CleanLine(WholeCharacters(bytes), Colour::kKeep)));
}

void Frames(std::string_view bytes) {
  std::string_view whole = WholeFrames(bytes);
  while (const auto frame = LastFrame(whole)) whole.remove_suffix(frame->encoded_size());
  MUSTER_CHECK(whole.empty());
  (void)LastFrame(bytes);
  // Written just short of a segment's end, they come back whole and no frame crosses it.
  const uint64_t room = kFrameOverhead + 1 + (bytes.empty() ? 0 : static_cast<unsigned char>(bytes[0]));
  std::string encoded;
  std::string decoded;
  AppendFrames(1, bytes, kSegmentBytes - room, encoded);
  for (size_t at = 0; at < encoded.size();) {
    const LogFrame frame = FirstFrame(std::string_view(encoded).substr(at)).value();
    MUSTER_CHECK(at >= room || at + frame.encoded_size() <= room);
    decoded += frame.data;
    at += frame.encoded_size();
  }
  MUSTER_CHECK(decoded == bytes);
}

void Metrics(std::string_view bytes) {
  static const auto usual = MetricScanner::Make({});
  static const auto own = MetricScanner::Make({R"((\S*): ?(\S*))"});
  // However the output is split, it gives the same series.
  const auto read = [&](const MetricScanner& scanner, bool in_file, size_t cut) {
    metrics::SeriesSet series({});
    metrics::Stream stream(0, in_file);
    const metrics::Stream::Sink sink{scanner, series, 0, 0};
    stream.Feed(bytes.substr(0, cut), sink);
    stream.Feed(bytes.substr(cut), sink);
    stream.End(sink);
    series.EndPass(0);
    const pb::MetricList list = series.List(nullptr);
    for (const pb::Metric& metric : list.metrics())
      MUSTER_CHECK(CheckMetricName(metric.name()).ok() && IsUtf8(metric.name()));
    return list.SerializeAsString();
  };
  const size_t middle = std::min(bytes.find_first_not_of('\n', bytes.size() / 2), bytes.size());
  for (const bool in_file : {false, true})
    MUSTER_CHECK(read(*usual, in_file, 0) == read(*usual, in_file, middle));
  read(*own, false, 0);
}

// What is read in a logger's file reaches the scheduler unchanged.
template <typename Reader>
void LoggerFile(std::string_view bytes) {
  const Fd file(memfd_create("logger", MFD_CLOEXEC));
  MUSTER_CHECK(WriteAll(file.get(), bytes).ok());
  Reader reader;
  const auto check = [](const Scalar& scalar) {
    if (!CheckMetricName(scalar.name).ok()) return;
    Software software;
    const std::string line = ToLine(scalar);
    const std::optional<Scalar> back =
        ReadFinding(std::string_view(line).substr(0, line.size() - 1), software);
    MUSTER_CHECK(!back || ToLine(*back) == line);
  };
  for (size_t reads = 0; reader.ReadMore(file.get(), 1 << 20, check) > 0; ++reads)
    MUSTER_CHECK(reads <= bytes.size());
}

void Findings(std::string_view bytes) {
  Software software;
  for (const std::string_view line : Split(bytes, '\n')) {
    if (const auto renaming = ReadRenaming(line))
      MUSTER_CHECK(ToLine(*ReadRenaming(Split(ToLine(*renaming), '\n')[0])) == ToLine(*renaming));
    if (const auto scalar = ReadFinding(line, software))
      MUSTER_CHECK(IsUtf8(scalar->name) && std::isfinite(scalar->step));
  }
  for (const auto& [name, version] : software.packages) MUSTER_CHECK(IsUtf8(name) && IsUtf8(version));
}

void BucketUrls(std::string_view bytes) {
  const auto url = stores::ParseBucketUrl(bytes);
  if (!url.ok()) return;
  MUSTER_CHECK(!url->bucket.empty() && !url->prefix.ends_with('/'));
  MUSTER_CHECK(stores::ParseBucketUrl("s3://" + url->bucket + "/" + url->prefix)->prefix == url->prefix);
}

// An address goes into a mail's header, and onto the mailer's command line.
void Notifications(std::string_view bytes) {
  if (const auto events = jobspec::ParseNotifyEvents(bytes); events.ok())
    MUSTER_CHECK(*jobspec::ParseNotifyEvents(Join(*events, ",")) == *events);
  if (jobspec::CheckMailAddress(bytes).ok())
    MUSTER_CHECK(!bytes.starts_with('-') && bytes.find_first_of("\r\n \0"sv) == std::string_view::npos);
}

void Tracebacks(std::string_view bytes) {
  const auto lines = static_cast<size_t>(std::ranges::count(bytes, '\n'));
  for (const diagnosis::Traceback& traceback : diagnosis::FindTracebacks(bytes)) {
    MUSTER_CHECK(traceback.lines_after <= lines && traceback.exception.find('\n') == std::string::npos);
    if (const diagnosis::Signature* signature = diagnosis::Match(traceback.message, {}))
      (void)diagnosis::PeerIn(traceback.message, *signature);
  }
  MUSTER_CHECK(bytes.find(diagnosis::LastLinesOf(bytes, 3)) != std::string_view::npos);
}

// Whatever the format, a field's text cannot reach the terminal as a control sequence.
void SlurmFormats(std::string_view bytes) {
  static constexpr std::array<slurm::FieldName, 2> kFields = {
      {{'i', "JobID", "JOBID"}, {'j', "Name", "NAME"}}};
  const auto text_of = [](const slurm::FieldName&) { return "a\033[2Jb"; };
  for (const auto parse : {slurm::ParseLetters, slurm::ParseNames}) {
    const auto columns = parse(bytes, kFields);
    if (!columns.ok()) continue;
    const std::string row = slurm::FormatRow(*columns, text_of);
    MUSTER_CHECK(row.ends_with('\n') && std::ranges::count(row, '\033') <= std::ranges::count(bytes, '\033'));
  }
  const auto order =
      slurm::SortedRows(bytes, kFields, 3, [](size_t row, const auto&) { return std::to_string(row); });
  MUSTER_CHECK(!order.ok() || std::ranges::is_permutation(*order, std::vector<size_t>{0, 1, 2}));
}

void CommandLines(std::string_view bytes) {
  const std::vector<Flag> flags = {{.name = "nodes", .letter = 'N', .value = "COUNT", .help = ""},
                                   {.name = "nodelist", .value = "NODES", .help = ""},
                                   {.name = "verbose", .letter = 'v', .help = ""}};
  const std::vector<std::string_view> words = Split(bytes, ' ');
  for (const auto parse : {ParseFlags, ParseGnuFlags}) {
    const auto given = parse(flags, {words.begin(), words.end()}, FlagOrder::kAnywhere);
    if (!given.ok()) continue;
    MUSTER_CHECK(bytes.find(given->Value("nodes")) != std::string_view::npos);
    for (const std::string& word : given->words) MUSTER_CHECK(std::ranges::count(words, word) > 0);
  }
}

void Configuration(std::string_view bytes) {
  const auto config = scheduler::ParseConfig({{"scheduler.yaml", std::string(bytes)}});
  MUSTER_CHECK(config.ok() ? config->core.heartbeat() > Millis(0) : !config.error().message.empty());
}

// What is accepted has a first trial, with numbers in their ranges.
void Experiment(pb::JobSpec spec) {
  pb::Payload payload;
  if (!jobspec::CompleteSearch(*spec.mutable_tune()).ok() || !jobspec::ValidateExperiment(spec, payload).ok())
    return;
  MUSTER_CHECK(pb::JobSpec().ParseFromString(spec.SerializeAsString()));
  const std::vector<std::string> values = tuning::Suggest(spec.tune(), {}).values;
  for (int i = 0; i < spec.tune().parameters_size(); ++i) {
    const pb::Parameter& parameter = spec.tune().parameters(i);
    MUSTER_CHECK(!parameter.has_min() ||
                 (*ParseNumber(values[i]) >= parameter.min() && *ParseNumber(values[i]) <= parameter.max()));
  }
  jobspec::FillTemplate(1, 1, values, spec, payload);
}

void Job(std::string_view bytes, auto read) {
  const auto text = NormalizeTextFile(bytes);
  const Result<jobspec::Draft> draft = text.ok() ? read(*text, "job") : text.error();
  auto spec = draft.ok() ? jobspec::Assemble(*draft, {}, {"/data", {{"HOME", "/home"}}}) : draft.error();
  if (!spec.ok()) return MUSTER_CHECK(!spec.error().message.empty());
  jobspec::ApplyDefaults(*spec);
  if (spec->has_tune()) return Experiment(*spec);
  if (!jobspec::Validate(*spec, {}).ok()) return;
  // What is valid can be sent: protobuf refuses text that is not UTF-8.
  MUSTER_CHECK(pb::JobSpec().ParseFromString(spec->SerializeAsString()) &&
               !jobspec::DescribeRequest(*spec).empty());
  jobspec::KnownMistakes(*spec);
}

void Yaml(std::string_view bytes) {
  pb::Site site;
  site.set_buckets_dir("/buckets");
  Job(bytes, [&](const std::string& text, const std::string& name) {
    return jobspec::ReadYamlSpec(text, name, {.dir = "/data", .site = [&] { return &site; }});
  });
}

void Nodes(std::string_view bytes) {
  if (const auto names = ExpandHostList(bytes); names.ok()) {
    MUSTER_CHECK(!names->empty() && names->size() <= kMaxHosts);
    MUSTER_CHECK(*ExpandHostListAsIs(CompressHostList(*names)) == *names);
  }
  const auto met = jobspec::Meets({{"a", "1"}}, bytes);
  MUSTER_CHECK(met.ok() == jobspec::Meets({}, bytes).ok());
  const auto opposite = jobspec::Meets({{"a", "1"}}, "!(" + std::string(bytes) + ")");
  MUSTER_CHECK(!met.ok() || !opposite.ok() || *met != *opposite);
}

void Order(std::string_view bytes) {
  if (const auto array = jobspec::ParseArray(bytes); array.ok()) {
    MUSTER_CHECK(jobspec::ParseArray(jobspec::FormatIndices(array->indices))->indices == array->indices);
  }
  if (const auto dependency = jobspec::ParseDependency(bytes); dependency.ok()) {
    for (const auto& term : dependency->terms) MUSTER_CHECK(term.job.empty() == (term.type == "singleton"));
  }
  (void)jobspec::ParseMoment(bytes, 1'800'000'000);
}

Result<jobspec::Draft> ReadBatchScript(std::string_view text, const std::string& name) {
  MUSTER_ASSIGN(jobspec::Draft draft, jobspec::ReadScript(text, name));
  MUSTER_ASSIGN(const auto options, jobspec::ReadSbatchLines(text, name, draft.warnings));
  MUSTER_TRY(jobspec::AddSlurmOptions(options, {"/data", {}}, draft));
  return draft;
}

void Trees(std::string_view bytes) {
  trees::IgnoreRules rules(/*ignore_case=*/bytes.size() % 2 == 1);
  rules.Add("/a", bytes);
  MUSTER_CHECK(!rules.Ignores("/b/c", true));
  (void)rules.Ignores("/a/b/c", true);
  (void)rules.KeepsSomethingBelow("/a/b");
  pb::TreeRoot root;
  root.set_format_version(trees::kFormatVersion);
  root.add_parts(trees::NameOf(bytes));
  const auto entries =
      trees::Decode(trees::NameOf("root"), [&](const std::string& name) -> Result<std::string> {
        return name == trees::NameOf("root") ? root.SerializeAsString() : std::string(bytes);
      });
  if (!entries.ok()) return;
  for (const auto& [path, entry] : *entries) MUSTER_CHECK(Normalize(Resolve("/a", path)) == "/a/" + path);
}

// The blobs are the same however the input is cut.
template <trees::Packing kPacking>
void Archive(std::string_view bytes) {
  constexpr size_t kMost = 8;
  std::array<std::vector<std::string>, 2> blobs;
  trees::Unpacker bytewise(kPacking);
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string_view one = bytes.substr(at, 1);
    bytewise.Feed(one, blobs[0], kMost);
  }
  trees::Unpacker(kPacking).Feed(bytes, blobs[1], kMost);
  MUSTER_CHECK(blobs[0] == blobs[1] && (bytes.empty() || blobs[1].size() == kMost));
  for (const std::string& blob : blobs[1])
    MUSTER_CHECK(blob.size() >= trees::Unpacker::kLeastBytes && blob.size() <= trees::kBlobBytes);
}

void Data(std::string_view bytes) {
  const auto data = jobspec::ParseData(bytes);
  if (!data.ok()) return;
  pb::JobSpec spec;
  pb::DataSource& named = *spec.add_data() = *data;
  if (named.name().empty()) named.set_name(jobspec::NameForData(named.source()));
  if (jobspec::IsPathSource(named.source())) named.set_source("/data");
  MUSTER_CHECK(jobspec::CheckData(spec).ok());
  if (const auto url = stores::ParseBucketUrl(data->source()); url.ok())
    MUSTER_CHECK(!url->bucket.empty() && !url->prefix.ends_with('/'));
}

void Credentials(std::string_view bytes) {
  const auto keys = stores::ParseAwsProfile(bytes, "default");
  if (!keys.ok()) return;
  for (const auto& [key, value] : *keys) MUSTER_CHECK(Lower(key) == key && Trim(value) == value);
}

void Objects(std::string_view bytes) {
  const auto page = stores::ParseObjectPage(std::string(bytes));
  MUSTER_CHECK(page.ok() ? page->objects.size() <= bytes.size() / 10 : !page.error().message.empty());
}

void Trace(std::string_view bytes) {
  const auto trace = replay::ReadTrace(bytes, "t.csv");
  if (!trace.ok()) return;
  MUSTER_CHECK(trace->jobs.front().submit_s == 0 &&
               std::ranges::is_sorted(trace->jobs, {}, &replay::TraceJob::submit_s));
}

// A request that was accepted is printed as JSON that reads back as the same text.
void Json(std::string_view bytes) {
  pb::SubmitJobRequest request;
  if (!FromJson(std::string(bytes), request).ok()) return;
  const std::string printed = ToJson(request, JsonStyle::kOneLine);
  pb::SubmitJobRequest again;
  MUSTER_CHECK(FromJson(printed, again).ok() && ToJson(again, JsonStyle::kOneLine) == printed);
}

constexpr std::array kTargets = {
    Target{"json", Json,
           R"({"spec": {"hold": true, "name": null, "roles": [{"command": ["a\":\u00e9"], "gpus": 2}, {}]},)"
           R"("payload": {"environment": {"A": "", "AA": "b"}, "script": "YWJjZA==", "umask": 0}})"},
    Target{"trace", Trace, "submit_s,duration_s,\"GPUs\",user\r\n5,1e2,16,a\n\n1.5,0,1,\"b,c\"\n"},
    Target{"data", Data, "train.1=s3://bucket/year=2024/a b/"},
    Target{"credentials", Credentials,
           "[other]\na=b\n[profile default] # c\r\nAWS_access_key_id = A=\ns3 =\n  region = x\n"},
    Target{"objects", Objects,
           "<?xml "
           "version=\"1.0\"?><ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</"
           "NextContinuationToken>"
           "<Contents><Key>a%20&amp;&#233;</Key><Size>1</Size><ETag>&quot;e&quot;</ETag></Contents></"
           "ListBucketResult>"},
    Target{"zip", Archive<trees::Packing::kZip>,
           "\120\113\3\4\24\0\0\0\0\0\0\0\41\0\231\50\346\217\2\0\0\0\2\0\0\0\1\0\0\0\141\170"
           "\171\120\113\3\4\24\0\0\0\10\0\0\0\41\0\366\253\323\150\122\0\0\0\320\1\1\0\1\0\0\0\142"
           "\355\301\1\15\0\0\0\302\240\254\357\137\302\36\16\50\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
           "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
           "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\340\315\0\120\113\1\2"sv},
    Target{"gzip", Archive<trees::Packing::kGzip>,
           "\37\213\10\0\0\0\0\0\2\3\355\301\1\15\0\0\0\302\240\254\357\137\302\36\16\50\0\0\0\0\0\0"
           "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
           "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\340\315\0\366\253\323\150"
           "\320\1\1\0"sv},
    Target{"addresses", Addresses, "head, https://10.0.0.2:7460/,[::1]:80"},
    Target{"mirrored", MirroredPath, "logs/17/0-3fa9-0-2.log"},
    Target{"bucket", BucketUrls, "s3://lab-1/runs/a b/"},
    Target{"notify", Notifications, "start,end,fail"},
    Target{"mail", Notifications, "a.b+c@example.org"},
    Target{"traceback", Tracebacks,
           "[rank3]: Traceback (most recent call last):\n[rank3]:   File \"a.py\", line 1, in f\n[rank3]:    "
           " g()\n"
           "[rank3]: RuntimeError: Connection closed by peer [10.0.0.2]:5\nend\n"},
    Target{"letters", SlurmFormats, "%.10i|%4j%%"},
    Target{"fields", SlurmFormats, "JobID:.7|,name"},
    Target{"sort", SlurmFormats, "j,-i"},
    Target{"flags", CommandLines, "-vN2 a --nodes=3 --nodelist b -- --c"},
    Target{"config", Configuration,
           "node_timeout: 20s\ntopology: [rack]\nqueues: {default: {nodes: 'gpu[1-4]'}}\nprojects: {a: "
           "{share: 2}}\n"
           "signatures: [{name: b, pattern: 'c+', advice: d}]\n"},
    Target{"agent", AgentConfiguration,
           "name: a\nscheduler: head:7460\nports: 20000-20100\nmem: 4G\nmounts: [/data]\nenv: {A: b}\n"},
    Target{"cdi", CdiSpec,
           "kind: nvidia.com/gpu\ndevices:\n- {name: GPU-1, containerEdits: {deviceNodes: [{path: "
           "/dev/null}]}}\n"
           "containerEdits:\n env: [A=b]\n mounts: [{hostPath: /usr, containerPath: /a, options: [ro]}]\n"
           " hooks: [{hookName: createContainer, path: /bin/sh, args: [sh]}]\n"},
    Target{"pmi1", Pmi1Requests,
           "cmd=initack pmiid=0\ncmd=init pmi_version=1\ncmd=put kvsname=x key=a value=b\ncmd=barrier_in\n"
           "cmd=get kvsname=x key=a\ncmd=finalize\n"},
    Target{"units", Units, "1-12:30:00"},
    Target{"gpus", Gpus, "10.125"},
    Target{"text", Text, "a 'b c' \"d\\\"\" %x/%j # \xC3\xA9"},
    Target{"lines", Lines, "1%\r99%\r\n\033[31m\xE2\x82\xAC\033]0;t\a\n"},
    Target{"frames", Frames, "\1\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0x\1\0\0\0"sv},
    Target{"nodes", Nodes, "(a=1|!b)&c,gpu[01-03,7]x[1-2]"},
    Target{"trees", Trees, "\n\5\n\1d\20\2\n\10\n\4d/..\20\2\n!**/c/\n"},
    Target{"script", [](std::string_view bytes) { Job(bytes, jobspec::ReadScript); },
           "#!/bin/sh -e\n#MUSTER -N2 --gpus=a:2 --mem 1.5G -t 2h30m -e 'A=b c' --hold -o %j\ntrue\n"},
    Target{"array", Order, "1,3,10-20:2%4"},
    Target{"dependency", Order, "afterok:17:18_2,after:19+5,singleton"},
    Target{"begin", Order, "2026-01-31T14:05:00+02:00"},
    Target{"sbatch", [](std::string_view bytes) { Job(bytes, ReadBatchScript); },
           "#!/bin/sh\n#SBATCH -N2-3 -n5 --gres=gpu:a:2 --mem-per-cpu 1G\n#SBATCH -t 1-0 -J 'a b' -o %4j "
           "--export=A=b # c\nx\n"},
    Target{"hetjob", [](std::string_view bytes) { Job(bytes, ReadBatchScript); },
           "#SBATCH -n3 -t5 --tres-per-task=cpu=2,gres/gpu:1\n#SBATCH hetjob\n#SBATCH -N2 -C a --mem=0 -J b\n"
           "#SBATCH hetjob\n#SBATCH --gres=shard:1 -d after:1\nx\n"},
    Target{"manifest", Yaml,
           "kind: PyTorchJob\nmetadata: {name: a}\nspec:\n elasticPolicy: {maxRestarts: 1}\n "
           "pytorchReplicaSpecs:\n  Worker: {replicas: 2, template: {spec: {volumes: [{name: v, hostPath: "
           "{path: /a}}], containers: [{image: i, args: [$(A)], env: [{name: A, value: $$b}], volumeMounts: "
           "[{name: v, mountPath: /b}], resources: {limits: {cpu: 500m, memory: 1Gi}}}]}}}\n"},
    Target{"trainjob", Yaml,
           "kind: TrainJob\nspec: {runtimeRef: {name: r}, trainer: {numNodes: 2, image: i}}\n---\nkind: "
           "TrainingRuntime\nmetadata: {name: r}\nspec: {mlPolicy: {mpi: {numProcPerNode: 2}}}\n"},
    Target{"vertex", Yaml,
           "workerPoolSpecs:\n- machineSpec: {machineType: a2-highgpu-2g, acceleratorCount: 2}\n  "
           "containerSpec: {imageUri: i, args: [gs://b/c]}\n"},
    Target{"metrics", Metrics,
           "a/b=1e-3, c = nan\n{\"d\": {'e\\'': [1], \"f\": \"2\"}}\n\033[1mg: tensor(.5)"},
    Target{
        "bars", Metrics,
        "\rEpoch 1: 50%|# | 1/2 [00:01<00:01, a=1]\rEpoch 2: 0%| | 0/2 [00:00<?, a=1]\n[rank1]:step 3 b=2\r\n"
        "Epoch 1/2\n1/2 = 1s/step - c: 1\b\r2/2 = 1s/step - c: 2\n  File \"x\"\n    d=1\n"},
    Target{"findings", Findings,
           "scalar\t1\t2\t\t0.5\tloss\nrename\ta\tb\nsoftware\tsha256:0\npackage\ttorch\t2.0\n"},
    Target{"table", LoggerFile<supervisor::ScalarTable>, "epoch,step,\"a,b\",c\r\n0,1,0.5,\r\n1,2,,nan\r\n"},
    Target{
        "events", LoggerFile<supervisor::EventFile>,
        "\032\000\000\000\000\000\000\000\022\233\330\055\011\000\000\000\000\000\000\360\077\020\003\052\015\012\013\012\004\154\157\163\163\025\000\000\000\077\177\270\103\167"sv},
    Target{"whole", Yaml,
           "{\"name\": \"a\", \"roles\": [{\"name\": \"w\", \"replicas\": 2, \"memory_mib\": \"9\", "
           "\"command\": [\"x\"], \"env\": {\"A\": \"b\"}}], \"time_limit_s\": 60, \"grace_s\": 1}"},
    Target{"tune", Yaml,
           "command: [x, '{{a}}{{ b }}{{!c}}{{c}}']\ntune:\n parameters: {a: {min: 1e-3, max: 2, log: yes, "
           "step: .5}, "
           "b: {mean: 9, stddev: 2, type: int}, c: [d, 1]}\n minimize: e\n algorithm: {name: cmaes, sigma: "
           "1}\n"},
    Target{"katib", Yaml,
           "kind: Experiment\nspec:\n objective: {type: maximize, objectiveMetricName: a}\n algorithm: "
           "{algorithmName: grid}\n parameters: [{name: b, parameterType: int, feasibleSpace: {min: 1, max: "
           "3}}]\n "
           "trialTemplate:\n  trialParameters: [{name: c, reference: b}, {name: d, reference: "
           "'${trialSpec.Kind}'}]\n  "
           "trialSpec: {kind: Job, spec: {template: {spec: {containers: [{command: "
           "['${trialParameters.c}${trialParameters.d}']}]}}}}\n"},
    Target{"yaml", Yaml,
           "command: [x]\nenv: &e {A: b}\nroles:\n- {name: w, nodes: 2, procs: gpu, gpus: 1, env: *e}\n- "
           "name: p\n  service: yes\n"},
};

}  // namespace

std::span<const Target> Targets() { return kTargets; }

}  // namespace muster::fuzz
