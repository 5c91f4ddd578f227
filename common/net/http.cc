#include "common/net/http.h"

#include <algorithm>
#include <array>

namespace muster::net {
namespace {

constexpr auto kErrors = std::to_array<HttpError>({{ErrorCode::kFailed, 500, "FAILED"},
                                                   {ErrorCode::kInvalid, 400, "INVALID"},
                                                   {ErrorCode::kUnauthenticated, 401, "UNAUTHENTICATED"},
                                                   {ErrorCode::kDenied, 403, "DENIED"},
                                                   {ErrorCode::kNotFound, 404, "NOT_FOUND"},
                                                   {ErrorCode::kConflict, 409, "CONFLICT"},
                                                   {ErrorCode::kTooLarge, 413, "TOO_LARGE"},
                                                   {ErrorCode::kUnavailable, 503, "UNAVAILABLE"}});

HttpError Find(const auto& value, auto field) {
  const auto* const found = std::ranges::find(kErrors, value, field);
  return found == kErrors.end() ? kErrors[0] : *found;
}

}  // namespace

HttpError ToHttp(ErrorCode code) { return Find(code, &HttpError::code); }

ErrorCode FromHttp(unsigned status) { return Find(status, &HttpError::status).code; }

}  // namespace muster::net
