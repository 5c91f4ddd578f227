// Fetches all pages of a paginated API listing.
#pragma once

#include <ranges>

#include "apiclient/client.h"

namespace muster::client {

// Merges `page` into `all`. The entries of repeated message fields are moved, because MergeFrom alone would
// copy each of them.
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

// Calls `method` until there is no next page, and returns all pages as one response.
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
