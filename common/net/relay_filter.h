// Decides which of a browser's requests may reach a job's server, and in what form. Internal to common/net.
#pragma once

#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

#include "common/base/result.h"

namespace muster::net {

using RequestHead = boost::beast::http::request_header<>;

// Browsers send a host's cookies to all its ports, so all that start like this are kept from every job.
inline constexpr std::string_view kRelayCookiePrefix = "__Host-muster-";

// Fails unless the request has `cookie`, as NAME=VALUE, and does not come from a page of another origin.
Status AdmitRequest(const RequestHead& head, const std::string& cookie);
// The head as a browser on the job's node would have sent it to `port`, which is what Jupyter insists on.
std::string HeadForJob(RequestHead head, uint32_t port);

}  // namespace muster::net
