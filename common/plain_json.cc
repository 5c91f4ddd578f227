#include "common/plain_json.h"

#include <openssl/evp.h>

#include <algorithm>
#include <boost/json/src.hpp>
#include <optional>
#include <utility>

#include "common/text.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// A document in memory takes many times its text.
constexpr size_t kMaxPlainBytes = size_t{256} << 10;

// Of the text, in which a key may stand twice.
size_t CountKeys(std::string_view json) {
  size_t keys = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') quoted = !quoted;
    if (json[at] == ':' && !quoted) ++keys;
    if (json[at] == '\\') ++at;
  }
  return keys;
}

std::optional<std::string> DecodeBase64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (size < 3) return text.empty() ? std::optional(bytes) : std::nullopt;
  // It counts the padding too.
  bytes.resize(size - std::ranges::count(text.substr(text.size() - 2), '='));
  return Base64(bytes) == text ? std::optional(bytes) : std::nullopt;
}

// One field of one message. A repeated one is added to.
struct Slot {
  Message& message;
  const FieldDescriptor* field;

  template <typename T>
  using Writer = void (Reflection::*)(Message*, const FieldDescriptor*, T) const;

  template <typename T>
  bool Put(T value, Writer<T> set, Writer<T> add) const {
    (message.GetReflection()->*(field->is_repeated() ? add : set))(&message, field, std::move(value));
    return true;
  }

  template <typename T>
  bool PutInteger(int64_t value, Writer<T> set, Writer<T> add) const {
    return std::in_range<T>(value) && Put(static_cast<T>(value), set, add);
  }

  bool Integer(int64_t value) const {
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return PutInteger(value, &Reflection::SetInt32, &Reflection::AddInt32);
      case FieldDescriptor::CPPTYPE_UINT32:
        return PutInteger(value, &Reflection::SetUInt32, &Reflection::AddUInt32);
      case FieldDescriptor::CPPTYPE_INT64:
        return PutInteger(value, &Reflection::SetInt64, &Reflection::AddInt64);
      case FieldDescriptor::CPPTYPE_UINT64:
        return PutInteger(value, &Reflection::SetUInt64, &Reflection::AddUInt64);
      default:
        return false;
    }
  }

  bool Text(std::string_view text) const {
    if (field->type() == FieldDescriptor::TYPE_ENUM) {
      const auto* value = field->enum_type()->FindValueByName(std::string(text));
      return value != nullptr && Put(value, &Reflection::SetEnum, &Reflection::AddEnum);
    }
    std::optional<std::string> bytes;
    if (field->type() == FieldDescriptor::TYPE_STRING) bytes = text;
    if (field->type() == FieldDescriptor::TYPE_BYTES) bytes = DecodeBase64(text);
    return bytes && Put(std::move(*bytes), &Reflection::SetString, &Reflection::AddString);
  }

  Message& Child() const {
    const Reflection& access = *message.GetReflection();
    return *(field->is_repeated() ? access.AddMessage(&message, field)
                                  : access.MutableMessage(&message, field));
  }
};

// Its methods return false at anything that is not plain.
class PlainReader {
 public:
  bool Object(const boost::json::value& json, Message& message) {
    // Protobuf's own types have forms of their own.
    if (!json.is_object() || message.GetDescriptor()->file()->package() == "google.protobuf") return false;
    keys_ += json.get_object().size();
    return std::ranges::all_of(json.get_object(), [&](const auto& pair) {
      const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(std::string(pair.key()));
      return field != nullptr && field->real_containing_oneof() == nullptr &&
             Field(pair.value(), {message, field});
    });
  }

  size_t keys() const { return keys_; }

 private:
  bool Field(const boost::json::value& json, Slot slot) {
    if (json.is_null()) {
      const auto* type = slot.field->message_type();
      return type == nullptr || type->full_name() != "google.protobuf.Value";
    }
    if (slot.field->is_map()) return json.is_object() && Map(json.get_object(), slot);
    if (!slot.field->is_repeated()) return Value(json, slot);
    return json.is_array() &&
           std::ranges::all_of(json.get_array(), [&](const auto& item) { return Value(item, slot); });
  }

  bool Map(const boost::json::object& json, Slot slot) {
    const auto& type = *slot.field->message_type();
    keys_ += json.size();
    return std::ranges::all_of(json, [&](const auto& pair) {
      Message& entry = slot.Child();
      return Slot{entry, type.map_key()}.Text(pair.key()) && Value(pair.value(), {entry, type.map_value()});
    });
  }

  bool Value(const boost::json::value& json, Slot slot) {
    if (json.is_string()) return slot.Text(json.get_string());
    if (json.is_int64()) return slot.Integer(json.get_int64());
    if (json.is_bool() && slot.field->type() == FieldDescriptor::TYPE_BOOL) {
      return slot.Put(json.get_bool(), &Reflection::SetBool, &Reflection::AddBool);
    }
    return slot.field->message_type() != nullptr && Object(json, slot.Child());
  }

  size_t keys_ = 0;
};

}  // namespace

bool TryPlainJson(std::string_view json, Message& message) {
  if (json.size() > kMaxPlainBytes) return false;
  boost::json::monotonic_resource memory;
  boost::system::error_code error;
  const boost::json::value value = boost::json::parse(json, error, &memory);
  // Boost keeps only the last of two equal keys.
  if (PlainReader reader; !error && reader.Object(value, message) && reader.keys() == CountKeys(json)) {
    return true;
  }
  message.Clear();
  return false;
}

}  // namespace muster
