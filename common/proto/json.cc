#include "common/proto/json.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

class Printer {
 public:
  explicit Printer(JsonStyle style) : style_(style) {}

  std::string Take() { return std::move(out_); }

  void Object(const Message& message) {
    if (message.GetDescriptor() == Timestamp::descriptor()) {
      String(FormatUtc(static_cast<const Timestamp&>(message)));
      return;
    }
    if (message.GetDescriptor() == google::protobuf::Value::descriptor()) {
      const auto* kind = message.GetDescriptor()->oneof_decl(0);
      return Value(message, message.GetReflection()->GetOneofFieldDescriptor(message, kind), -1);
    }
    Open('{');
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor* field = message.GetDescriptor()->field(i);
      Key(field->name());
      Field(message, field);
    }
    Close('}');
  }

  void Field(const Message& message, const FieldDescriptor* field) {
    const auto* fields = message.GetReflection();
    if (field->is_map()) {
      Map(message, field);
    } else if (field->is_repeated()) {
      Open('[');
      for (int i = 0; i < fields->FieldSize(message, field); ++i) {
        Item();
        Value(message, field, i);
      }
      Close(']');
    } else if (field->has_presence() && !fields->HasField(message, field)) {
      out_ += "null";
    } else {
      Value(message, field, -1);
    }
  }

 private:
  // Sorted, so that equal messages give equal text.
  void Map(const Message& message, const FieldDescriptor* field) {
    const FieldDescriptor* key = field->message_type()->map_key();
    std::map<std::string, const Message*> entries;
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      const Message& entry = message.GetReflection()->GetRepeatedMessage(message, field, i);
      const bool is_text = key->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
      entries[is_text ? entry.GetReflection()->GetString(entry, key) : Number(entry, key, -1)] = &entry;
    }
    Open('{');
    for (const auto& [name, entry] : entries) {
      Key(name);
      Value(*entry, field->message_type()->map_value(), -1);
    }
    Close('}');
  }

  // Here and in Number, `i` is -1 for a field that is not repeated.
  void Value(const Message& m, const FieldDescriptor* f, int i) {
    const auto* r = m.GetReflection();
    if (f->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      Object(i < 0 ? r->GetMessage(m, f) : r->GetRepeatedMessage(m, f, i));
    } else if (f->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const std::string text = i < 0 ? r->GetString(m, f) : r->GetRepeatedString(m, f, i);
      String(f->type() == FieldDescriptor::TYPE_BYTES ? Base64(text) : text);
    } else if (f->cpp_type() == FieldDescriptor::CPPTYPE_ENUM) {
      const auto* value = i < 0 ? r->GetEnum(m, f) : r->GetRepeatedEnum(m, f, i);
      out_ += value->number() == 0 ? "null" : "\"" + value->name() + "\"";
    } else {
      out_ += Number(m, f, i);
    }
  }

  static std::string Number(const Message& m, const FieldDescriptor* f, int i) {
    const auto* r = m.GetReflection();
    switch (f->cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        return (i < 0 ? r->GetBool(m, f) : r->GetRepeatedBool(m, f, i)) ? "true" : "false";
      case FieldDescriptor::CPPTYPE_INT32:
        return std::to_string(i < 0 ? r->GetInt32(m, f) : r->GetRepeatedInt32(m, f, i));
      case FieldDescriptor::CPPTYPE_UINT32:
        return std::to_string(i < 0 ? r->GetUInt32(m, f) : r->GetRepeatedUInt32(m, f, i));
      case FieldDescriptor::CPPTYPE_INT64:
        return std::to_string(i < 0 ? r->GetInt64(m, f) : r->GetRepeatedInt64(m, f, i));
      case FieldDescriptor::CPPTYPE_DOUBLE: {
        const double value = i < 0 ? r->GetDouble(m, f) : r->GetRepeatedDouble(m, f, i);
        return std::isfinite(value) ? Format("{}", value) : "null";
      }
      default:
        MUSTER_CHECK(f->cpp_type() == FieldDescriptor::CPPTYPE_UINT64);
        return std::to_string(i < 0 ? r->GetUInt64(m, f) : r->GetRepeatedUInt64(m, f, i));
    }
  }

  void String(std::string_view text) {
    out_ += '"';
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    out_ += text.substr(0, plain);
    text.remove_prefix(plain);
    while (!text.empty()) {
      const size_t length = Utf8Length(text);
      const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
      if (length == 0) {
        out_ += "\\ufffd";
      } else if (character == "\n") {
        out_ += "\\n";
      } else if (IsControl(character)) {
        out_ += "\\u00" + Hex(character.substr(length - 1));
      } else {
        if (character == "\"" || character == "\\") out_ += '\\';
        out_ += character;
      }
      text.remove_prefix(character.size());
    }
    out_ += '"';
  }

  void Open(char bracket) {
    out_ += bracket;
    ++depth_;
    empty_ = true;
  }

  void Close(char bracket) {
    --depth_;
    if (!empty_) NewLine();
    out_ += bracket;
    empty_ = false;
  }

  void Item() {
    if (!empty_) out_ += ',';
    empty_ = false;
    NewLine();
  }

  void Key(std::string_view name) {
    Item();
    String(name);
    out_ += style_ == JsonStyle::kIndented ? ": " : ":";
  }

  void NewLine() {
    if (style_ == JsonStyle::kIndented) out_.append("\n").append(2 * depth_, ' ');
  }

  JsonStyle style_;
  std::string out_;
  size_t depth_ = 0;
  bool empty_ = true;
};

}  // namespace

std::string ToJson(const Message& message, JsonStyle style) {
  Printer printer(style);
  printer.Object(message);
  return printer.Take();
}

std::string FieldToJson(const Message& message, const std::string& field, JsonStyle style) {
  const FieldDescriptor* descriptor = message.GetDescriptor()->FindFieldByName(field);
  MUSTER_CHECK(descriptor != nullptr);
  Printer printer(style);
  printer.Field(message, descriptor);
  return printer.Take();
}

Status FromJson(const std::string& json, Message& message, UnknownKeys unknown) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = unknown == UnknownKeys::kSkipped;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message, options);
  if (status.ok()) return {};
  const std::string detail = Shorten(Printable(std::string(status.message()).substr(0, 1024)), 300);
  return Invalid(Format("not a valid {} in JSON: {}", message.GetDescriptor()->name(), detail));
}

}  // namespace muster
