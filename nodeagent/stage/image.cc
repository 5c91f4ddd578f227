#include "nodeagent/stage/image.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <memory>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/net/address.h"
#include "filetree/trees/data_set.h"
#include "nodeagent/stage/gang_build.h"
#include "nodeagent/stage/squashfs.h"

namespace muster::stage {
namespace {

constexpr const char* kPulling = "pulling the image";
constexpr const char* kLoading = "loading the image";
// With an image's id, the name of a file in the cache entry that has its digest. Podman's own record has
// another digest for an image that came from a node.
constexpr std::string_view kDigestMark = "digest-";

std::string RegistryOf(const std::string& image) {
  const std::string first = image.substr(0, image.find('/'));
  const bool is_host =
      first.size() < image.size() && (first == "localhost" || first.find_first_of(".:") != std::string::npos);
  return is_host ? first : "";
}

// Tags of one repository share their layers.
std::string RepositoryOf(std::string image) {
  image.resize(std::min(image.find('@'), image.size()));
  return image.substr(0, image.find(':', image.rfind('/') + 1));
}

bool IsOnLoopback(const std::string& registry) {
  const auto address = net::ParseHostPort(registry);
  return address.ok() && (address->host == "localhost" || address->host == "::1" ||
                          (address->host.starts_with("127.") && net::IsIpAddress(address->host)));
}

std::string WithRegistry(const std::string& image) {
  return (RegistryOf(image).empty() ? "docker.io/" : "") + image;
}

// Gives the archive a name without a colon, which Podman would take for the start of a tag. Podman 4 reads
// no gzip.
Status PresentArchive(const std::string& path, const std::string& name) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> archive(gzopen(path.c_str(), "rbe"), gzclose);
  if (archive == nullptr || gzdirect(archive.get()) != 0) {
    return symlink(path.c_str(), name.c_str()) == 0 ? Status() : SystemError("cannot make " + name);
  }
  MUSTER_ASSIGN(const Fd plain, Open(name, O_WRONLY | O_CREAT | O_EXCL));
  std::array<char, size_t{1} << 18> buffer;
  for (int size = 0; (size = gzread(archive.get(), buffer.data(), buffer.size())) != 0;) {
    if (size < 0) return Error{ErrorCode::kFailed, "the image's archive is damaged", "save it again"};
    MUSTER_TRY(WriteAll(plain.get(), {buffer.data(), static_cast<size_t>(size)}));
  }
  return {};
}

class ImageFetcher {
 public:
  ImageFetcher(StageContext& context, Podman& podman)
      : context_(context), podman_(podman), spec_(context.prepare().container()) {}

  Result<CachedImage> Run() {
    const bool is_archive = spec_.image().starts_with('/');
    const std::string key = is_archive ? spec_.image() + spec_.image_tree() : RepositoryOf(spec_.image());
    MUSTER_ASSIGN(entry_, context_.HoldCache("image-" + trees::NameOf(key).substr(0, 24)));
    std::optional<GangBuild> gang;
    if (!is_archive) {
      MUSTER_ASSIGN(GangBuild joined, GangBuild::Join(context_, pb::ShareBuildRequest::IMAGE, spec_.image(),
                                                      CachedIds(), kPulling));
      gang.emplace(std::move(joined));
    }
    CachedImage image{.store = entry_ + "/store"};
    MUSTER_ASSIGN(image.lock, context_.LockCache(entry_, is_archive ? kLoading : kPulling));
    MUSTER_TRY(podman_.Configure("pull", image.store, ""));
    if (!gang) {
      MUSTER_ASSIGN(image.id, Load(entry_));
    } else {
      MUSTER_TRY(gang->leads() ? Lead(*gang, image) : Follow(*gang, image));
      Announce(*gang, image);
      MUSTER_TRY(RemoveTree(ExportDir()));
    }
    return image;
  }

 private:
  [[nodiscard]] std::string MarkOf(const std::string& id) const {
    return Format("{}/{}{}", entry_, kDigestMark, id);
  }
  [[nodiscard]] std::string ExportDir() const { return podman_.dir() + "/export"; }

  [[nodiscard]] std::vector<std::string> CachedIds() const {
    std::vector<std::string> ids;
    for (const std::string& name : NamesIn(entry_)) {
      if (name.starts_with(kDigestMark) && trees::IsBlobName(name.substr(kDigestMark.size())))
        ids.push_back(name.substr(kDigestMark.size()));
    }
    return ids;
  }

  Status Mark(const CachedImage& image) {
    // Or a power cut could leave the mark without the layers.
    MUSTER_TRY(SyncFileSystem(entry_));
    return ReplaceFile(MarkOf(image.id), image.digest);
  }

  Status Lead(GangBuild& gang, CachedImage& image) {
    // Podman keeps the layers in its TMPDIR until it has all of them.
    MUSTER_TRY(gang.PassOnDuring({{podman_.dir(), "*storage*/*", trees::Packing::kGzip}}, [&]() -> Status {
      MUSTER_ASSIGN(image.id, Pull(spec_.image()));
      return {};
    }));
    const auto marked = ReadFile(MarkOf(image.id), 1024);
    MUSTER_ASSIGN(image.digest,
                  marked.ok()
                      ? marked
                      : podman_.Expect(podman_.Run({"image", "inspect", "--format={{.Digest}}", image.id}),
                                       "inspect the image"));
    if (!marked.ok()) MUSTER_TRY(Mark(image));
    return {};
  }

  void Announce(GangBuild& gang, const CachedImage& image) {
    gang.Announce(
        image.id, image.digest,
        [podman = podman_, id = image.id, dir = ExportDir()]() mutable -> Result<GangBuild::Files> {
          MUSTER_TRY(podman.Expect(podman.Run({"push", "--quiet", "--remove-signatures", id, "dir:" + dir}),
                                   "export the image"));
          MUSTER_ASSIGN(trees::Entries entries,
                        trees::ReadDataSet(dir, {}, UINT64_MAX, [](uint64_t, uint64_t) {}));
          return GangBuild::Files{dir, std::move(entries)};
        });
    context_.AddCheck([dir = ExportDir()] { return RemoveTree(dir); });
  }

  Status Follow(GangBuild& gang, CachedImage& image) {
    image.id = gang.result().identity();
    image.digest = gang.result().about();
    if (Exists(MarkOf(image.id))) return {};
    if (!Import(gang).ok()) {
      MUSTER_ASSIGN(image.id, Pull(RepositoryOf(spec_.image()) + "@" + image.digest));
    }
    // For a later job, while the registry is out of reach.
    if (spec_.image().find('@') == std::string::npos)
      MUSTER_TRY(podman_.Run({"tag", image.id, WithRegistry(spec_.image())}));
    return Mark(image);
  }

  Status Import(GangBuild& gang) {
    if (gang.result().trees_size() != 1) return Invalid("the image is not on offer");
    MUSTER_ASSIGN(const trees::Entries whole, gang.ReadTree(gang.result().trees(0)));
    // Each layer's file is named by its digest, and Podman does not look for those that it has.
    Podman::Args inspect = CachedIds();
    trees::Entries lacking = whole;
    if (!inspect.empty()) {
      inspect.insert(inspect.begin(), {"image", "inspect", "--format={{range .RootFS.Layers}}{{.}} {{end}}"});
      MUSTER_ASSIGN(const StageContext::Outcome layers, podman_.Run(inspect));
      std::erase_if(lacking, [&](const auto& each) {
        return layers.out.find("sha256:" + each.first + " ") != std::string::npos;
      });
    }
    MUSTER_TRY(
        gang.Fetch(lacking, {.dir = ExportDir(), .purpose = trees::Purpose::kWorkingCopy, .whole = &whole}));
    MUSTER_ASSIGN(const StageContext::Outcome loaded, podman_.Run({"pull", "dir:" + ExportDir()}, kLoading));
    return loaded.exit_code == 0 && LastLine(loaded.out) == gang.result().identity()
               ? Status()
               : Invalid("Podman does not load it");
  }

  Result<std::string> Pull(const std::string& name) {
    std::string registry = RegistryOf(name);
    const std::string image = WithRegistry(name);
    if (registry.empty()) registry = "docker.io";
    Podman::Args args = {"pull", "docker://" + image};
    if (IsOnLoopback(registry)) args.emplace_back("--tls-verify=false");
    if (!spec_.registry_auth().empty()) {
      const std::string secret(Trim(context_.prepare().secrets().at(spec_.registry_auth())));
      const std::string login =
          Format(R"({{"auths": {{{}: {{"auth": "{}"}}}}}})", YamlQuote(registry), Base64(secret));
      MUSTER_TRY(WriteFile(podman_.dir() + "/auth.json", secret.starts_with('{') ? secret : login));
      args.push_back("--authfile=" + podman_.dir() + "/auth.json");
    }
    const auto ran = podman_.Run(args, kPulling);
    unlink((podman_.dir() + "/auth.json").c_str());
    MUSTER_ASSIGN(const StageContext::Outcome pulled, ran);
    // While the registry is out of reach, what the node has will do.
    if (pulled.exit_code != 0 && pulled.err.find("pinging container registry") != std::string::npos) {
      MUSTER_ASSIGN(const StageContext::Outcome cached,
                    podman_.Run({"image", "inspect", "--format={{.Id}}", image}));
      if (cached.exit_code == 0) return std::string(Trim(cached.out));
    }
    MUSTER_ASSIGN(const std::string out,
                  podman_.Expect(pulled, "pull " + Quoted(image), "check the name, and --registry-auth"));
    return LastLine(out);
  }

  Result<std::string> Load(const std::string& entry) {
    std::string path = spec_.image();
    // A step means a path as its job sees it.
    const std::string own =
        supervisor::RealPath(context_.dir(), context_.plan(), supervisor::SeenPath(context_.plan(), path));
    if (context_.step_container() != 0 && spec_.image_tree().empty() && Exists(own)) path = own;
    struct stat status{};
    if (spec_.image_tree().empty() && stat(path.c_str(), &status) != 0) {
      return Error{ErrorCode::kFailed, SystemError("cannot read the image " + Quoted(path)).message,
                   "check the path"};
    }
    const std::string mark =
        Format("{}/loaded-{}-{}.{}", entry, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (const auto id = ReadFile(mark, 1024); id.ok()) return *id;
    if (!spec_.image_tree().empty()) {
      MUSTER_TRY(context_.Fetch(context_.ReadTree(spec_.image_tree()), podman_.dir() + "/archive",
                                trees::Purpose::kWorkingCopy, "fetching the image"));
      path = Resolve(podman_.dir() + "/archive", BaseName(path));
    }
    context_.ShowProgress(kLoading);
    MUSTER_ASSIGN(const std::string id,
                  IsSquashfs(path) ? ImportSquashfs(context_, podman_, path, kLoading) : LoadArchive(path));
    MUSTER_TRY(RemoveTree(podman_.dir() + "/archive"));
    // Or a power cut could leave the mark without the layers.
    MUSTER_TRY(SyncFileSystem(context_.CacheDir()));
    MUSTER_TRY(ReplaceFile(mark, id));
    return id;
  }

  Result<std::string> LoadArchive(const std::string& path) {
    const std::string link = podman_.dir() + "/image.tar";
    MUSTER_TRY(PresentArchive(path, link));
    MUSTER_ASSIGN(StageContext::Outcome loaded, podman_.Run({"pull", "docker-archive:" + link}, kLoading));
    if (loaded.exit_code != 0) {
      MUSTER_ASSIGN(const StageContext::Outcome other,
                    podman_.Run({"pull", "oci-archive:" + link}, kLoading));
      if (other.exit_code == 0) loaded = other;
    }
    MUSTER_ASSIGN(const std::string out,
                  podman_.Expect(loaded, "load " + Quoted(spec_.image()),
                                 "make the file with `podman save`, `docker save` or `enroot import`"));
    MUSTER_TRY(RemoveTree(link));
    return LastLine(out);
  }

  StageContext& context_;
  Podman& podman_;
  const pb::Container& spec_;
  std::string entry_;
};

}  // namespace

Result<CachedImage> FetchImage(StageContext& context, Podman& podman) {
  return ImageFetcher(context, podman).Run();
}

}  // namespace muster::stage
