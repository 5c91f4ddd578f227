#include "common/base/result.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace muster {

Error Error::At(std::string_view place) const { return {code, std::string(place) + ": " + message, hint}; }

std::string Error::Line() const { return hint.empty() ? message : message + " (" + hint + ")"; }

Error Invalid(std::string message, std::string hint) {
  return {ErrorCode::kInvalid, std::move(message), std::move(hint)};
}

Error SystemError(std::string_view what) {
  const int number = errno;
  return {number == ENOENT ? ErrorCode::kNotFound : ErrorCode::kFailed,
          std::string(what) + ": " + std::generic_category().message(number)};
}

void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace muster
