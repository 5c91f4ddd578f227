// How functions report failure: Error, Result<T> and Status, and the macros that pass an error up.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace muster {

enum class ErrorCode {
  kFailed,
  kInvalid,
  kNotFound,
  kUnauthenticated,
  kDenied,
  kConflict,
  kTooLarge,
  kUnavailable,  // Worth trying again.
  kInterrupted,
};

// An operating error, worded for the user: `message` has the cause and the place, `hint` the fix.
struct Error {
  ErrorCode code = ErrorCode::kFailed;
  std::string message;
  std::string hint = {};

  // The same error with "place: " in front.
  [[nodiscard]] Error At(std::string_view place) const;
  // Message and hint on one line, for logs.
  [[nodiscard]] std::string Line() const;
};

// An Error with the code kInvalid, for bad input.
Error Invalid(std::string message, std::string hint = {});
// "what: " and the text of the current errno. ENOENT gives kNotFound.
Error SystemError(std::string_view what);

// A value or an Error. Reading the value of a failed Result, or the error of a good one, is a bug.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  [[nodiscard]] bool ok() const { return state_.index() == 0; }
  [[nodiscard]] const Error& error() const { return std::get<1>(state_); }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

 private:
  std::variant<T, Error> state_;
};

// Success, written `{}`, or an Error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Error error) : state_(std::move(error)) {}

  [[nodiscard]] bool ok() const { return state_.index() == 0; }
  [[nodiscard]] const Error& error() const { return std::get<Error>(state_); }

 private:
  std::variant<std::monostate, Error> state_;
};

// Whether a Result or a Status failed with kNotFound.
bool IsMissing(const auto& result) { return !result.ok() && result.error().code == ErrorCode::kNotFound; }

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace muster

// If `expression`, a Result or a Status, has failed, returns its error from the calling function.
#define MUSTER_TRY(expression)                                               \
  do {                                                                       \
    if (const auto& tried = (expression); !tried.ok()) return tried.error(); \
  } while (false)

#define MUSTER_PASTE_(a, b) a##b
#define MUSTER_PASTE(a, b) MUSTER_PASTE_(a, b)

// Moves a Result's value into `target`, which may be a declaration, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define MUSTER_ASSIGN(target, expression)                                                    \
  auto MUSTER_PASTE(result_, __LINE__) = (expression);                                       \
  if (!MUSTER_PASTE(result_, __LINE__).ok()) return MUSTER_PASTE(result_, __LINE__).error(); \
  target = std::move(*MUSTER_PASTE(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

// Aborts if `condition` is false, in release builds too. For bugs, never for bad input.
#define MUSTER_CHECK(condition) ((condition) ? void() : ::muster::CheckFailed(#condition, __FILE__, __LINE__))
