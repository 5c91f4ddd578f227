#pragma once

#include "client/api/client.h"

namespace muster::client {

// All pages of a listing, as one.
template <typename Response, typename Request>
Result<Response> ListAll(Client& client, std::string_view method, Request request) {
  Response all;
  do {
    MUSTER_ASSIGN(Response page, client.Call<Response>(method, request));
    request.set_page_token(page.next_page_token());
    all.MergeFrom(page);
  } while (!request.page_token().empty());
  all.clear_next_page_token();
  return all;
}

}  // namespace muster::client
