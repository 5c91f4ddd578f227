#include "app/images.h"

#include <stdexcept>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_MAX_DIMENSIONS 16384
#include <stb_image.h>

namespace trainer {

Picture DecodePicture(const std::string& path) {
  Picture picture;
  int channels = 0;
  picture.pixels = {stbi_load(path.c_str(), &picture.width, &picture.height, &channels, 3), stbi_image_free};
  if (picture.pixels) return picture;
  throw std::runtime_error("cannot read " + path + ": " + stbi_failure_reason() + "; replace or remove it");
}

}  // namespace trainer
