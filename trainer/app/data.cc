#include "app/data.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <endian.h>
#include <zlib.h>

#include <filesystem>
#include <set>
#include <span>

#include "app/images.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxIdxBytes = int64_t{16} << 30;

std::optional<fs::path> FindIdx(const fs::path& dir, const std::string& split, const std::string& what) {
  for (const char* joint : {"-", "."}) {
    for (const char* ending : {"", ".gz"}) {
      fs::path path =
          dir / c10::str(split, "-", what, joint, what == "images" ? "idx3" : "idx1", "-ubyte", ending);
      if (fs::is_regular_file(path)) return path;
    }
  }
  return std::nullopt;
}

at::Tensor ReadIdx(const fs::path& dir, const std::string& split, const std::string& what) {
  const auto path = FindIdx(dir, split, what);
  if (!path) throw std::runtime_error(c10::str(dir.string(), " has no IDX file of ", split, "-", what));
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path->c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error("cannot open " + path->string() + ": " + std::strerror(errno));
  const auto read = [&](void* into, size_t bytes) {
    if (gzfread(into, 1, bytes, file.get()) != bytes)
      throw std::runtime_error(path->string() + " is cut short or damaged; fetch it again");
  };
  const auto word = [&] {
    uint32_t big_endian = 0;
    read(&big_endian, sizeof(big_endian));
    return be32toh(big_endian);
  };
  std::vector<int64_t> sizes(what == "images" ? 3 : 1);
  // Its third byte says that the values are unsigned bytes.
  if (word() != (0x800 | sizes.size()))
    throw std::runtime_error(path->string() + " is not an IDX file of " + what);
  double bytes = 1;
  for (int64_t& size : sizes) bytes *= static_cast<double>(size = word());
  if (bytes == 0 || bytes > kMaxIdxBytes)
    throw std::runtime_error(path->string() + " is empty, or over the limit of 16 GiB");
  at::Tensor values = at::empty(sizes, at::kByte);
  read(values.data_ptr(), values.numel());
  return values;
}

Split InMemory(at::Tensor images, const at::Tensor& labels) {
  if (images.size(0) != labels.size(0))
    throw std::runtime_error(
        c10::str("there are ", images.size(0), " images and ", labels.size(0), " labels"));
  return {labels.to(at::kLong), [images = std::move(images)](const at::Tensor& indices) {
            return images.index_select(0, indices);
          }};
}

Split OpenIdx(const fs::path& dir, const std::string& split) {
  const at::Tensor images = ReadIdx(dir, split, "images");
  return InMemory(images.unsqueeze(3), ReadIdx(dir, split, "labels"));
}

// Each class is a pattern under noise, so there is something to learn.
Data MakeSynthetic(int64_t side, int64_t count) {
  constexpr int64_t kClasses = 10;
  constexpr int64_t kDistinct = 500;
  const auto random = at::make_generator<at::CPUGeneratorImpl>(1);
  const std::vector<int64_t> shape = {side, side, side > 32 ? 3 : 1};
  const auto noise = [&](int64_t images, int64_t most) {
    return at::randint(most, {images, shape[0], shape[1], shape[2]}, random, at::kByte);
  };
  const at::Tensor images =
      noise(kClasses, 96).repeat({kDistinct / kClasses, 1, 1, 1}) + noise(kDistinct, 160);
  const auto load = [images](const at::Tensor& indices) {
    return images.index_select(0, indices.remainder(kDistinct));
  };
  return {{at::arange(count).remainder(kClasses), load}, {at::arange(kDistinct).remainder(kClasses), load}};
}

std::set<fs::path> Visible(const fs::path& dir) {
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir)) {
    if (!entry.path().filename().string().starts_with('.')) paths.insert(entry.path());
  }
  return paths;
}

bool IsPicture(const fs::path& path) {
  return std::ranges::any_of(std::array{".jpg", ".jpeg", ".png", ".bmp"}, [&](const char* ending) {
    return strcasecmp(path.extension().c_str(), ending) == 0;
  });
}

// The square in its middle.
at::Tensor LoadPicture(const std::string& path, int64_t side) {
  const Picture picture = DecodePicture(path);
  const int64_t square = std::min(picture.height, picture.width);
  const at::Tensor cropped =
      at::from_blob(picture.pixels.get(), {1, picture.height, picture.width, 3}, at::kByte)
          .narrow(1, (picture.height - square) / 2, square)
          .narrow(2, (picture.width - square) / 2, square);
  return at::_upsample_bilinear2d_aa(cropped.permute({0, 3, 1, 2}).to(at::kFloat), {side, side}, false)
      .round_()
      .to(at::kByte)
      .permute({0, 2, 3, 1});
}

Split OpenFolders(const fs::path& dir, const std::vector<fs::path>& classes, int64_t side) {
  std::vector<std::pair<std::string, int64_t>> found;
  for (const fs::path& folder : Visible(dir)) {
    if (!fs::is_directory(folder)) continue;
    const auto label = std::ranges::find(classes, folder.filename());
    if (label == classes.end())
      throw std::runtime_error(folder.string() + " is a class that train/ does not have");
    for (const fs::path& path : Visible(folder)) {
      if (IsPicture(path)) found.emplace_back(path, label - classes.begin());
    }
  }
  if (found.empty()) throw std::runtime_error(dir.string() + " has no folders with JPEG, PNG or BMP files");
  // Mixed, so that --limit leaves some of every class.
  const at::Tensor order =
      at::randperm(std::ssize(found), at::make_generator<at::CPUGeneratorImpl>(1), at::kLong);
  const auto paths = std::make_shared<std::vector<std::string>>();
  std::vector<int64_t> labels;
  for (const int64_t at : std::span(order.data_ptr<int64_t>(), found.size())) {
    paths->push_back(std::move(found[at].first));
    labels.push_back(found[at].second);
  }
  const auto load = [paths, side](const at::Tensor& indices) {
    at::Tensor images = at::empty({indices.size(0), side, side, 3}, at::kByte);
    for (int64_t i = 0; i < indices.size(0); ++i)
      images.narrow(0, i, 1).copy_(LoadPicture(paths->at(indices[i].item<int64_t>()), side));
    return images;
  };
  return {at::tensor(labels), load, true};
}

Data OpenAny(const Options& options) {
  const fs::path dir = options.data;
  if (options.data == "synthetic")
    return MakeSynthetic(options.image_size > 0 ? options.image_size : 28,
                         options.limit > 0 ? options.limit : 60'000);
  if (FindIdx(dir, "train", "images")) {
    if (options.image_size > 0) throw std::runtime_error("IDX images keep their size; drop --image-size");
    return {OpenIdx(dir, "train"), OpenIdx(dir, FindIdx(dir, "test", "images") ? "test" : "t10k")};
  }
  const fs::path test = dir / (fs::is_directory(dir / "val") ? "val" : "test");
  if (!fs::is_directory(dir / "train") || !fs::is_directory(test)) {
    throw std::runtime_error(options.data +
                             " has neither IDX files nor the folders train/ and val/; install Debian's "
                             "dataset-fashion-mnist, or name other --data, such as 'synthetic'");
  }
  std::vector<fs::path> classes;
  for (const fs::path& folder : Visible(dir / "train")) {
    if (fs::is_directory(folder)) classes.push_back(folder.filename());
  }
  const int64_t side = options.image_size > 0 ? options.image_size : 224;
  return {OpenFolders(dir / "train", classes, side), OpenFolders(test, classes, side)};
}

}  // namespace

Data OpenData(const Options& options) {
  Data data = OpenAny(options);
  data.classes =
      std::max(data.train.labels.max().item<int64_t>(), data.test.labels.max().item<int64_t>()) + 1;
  const at::Tensor first = at::zeros({1}, at::kLong);
  data.shape = data.train.load(first)[0].sizes().vec();
  if (data.test.load(first)[0].sizes() != data.shape)
    throw std::runtime_error("the images to train on and to evaluate on differ in size");
  for (Split* split : {&data.train, &data.test}) {
    if (options.limit > 0) split->labels = split->labels.slice(0, 0, options.limit);
  }
  return data;
}

}  // namespace trainer
