// Decodes image files.
#pragma once

#include <memory>
#include <string>

namespace trainer {

struct Picture {
  int height = 0;
  int width = 0;
  // Rows of red, green and blue bytes.
  std::shared_ptr<unsigned char> pixels;
};

// Reads a JPEG, PNG or BMP file. Throws if that fails.
Picture DecodePicture(const std::string& path);

}  // namespace trainer
