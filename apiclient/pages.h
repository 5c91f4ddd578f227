#pragma once

#include <ranges>

#include "apiclient/client.h"

namespace muster::client {

// To merge them would copy each entry.
inline void MoveInto(google::protobuf::Message& all, google::protobuf::Message& page) {
  const auto& access = *page.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  access.ListFields(page, &fields);
  for (const auto* field : fields) {
    if (!field->is_repeated() || field->is_map() || field->message_type() == nullptr) continue;
    std::vector<google::protobuf::Message*> entries(access.FieldSize(page, field));
    for (auto*& entry : std::views::reverse(entries)) entry = access.ReleaseLast(&page, field);
    for (auto* entry : entries) access.AddAllocatedMessage(&all, field, entry);
  }
  all.MergeFrom(page);
}

// All pages of a listing, as one.
template <typename Response, typename Request>
Result<Response> ListAll(Client& client, std::string_view method, Request request) {
  Response all;
  do {
    MUSTER_ASSIGN(Response page, client.Call<Response>(method, request));
    request.set_page_token(page.next_page_token());
    MoveInto(all, page);
  } while (!request.page_token().empty());
  all.clear_next_page_token();
  return all;
}

}  // namespace muster::client
