#include "scheduler/auth/server_tls.h"

#include "common/logging/logging.h"
#include "common/os/process.h"
#include "jobspec/model/validation.h"

namespace muster::scheduler {
namespace {

// With the year by which it is backdated, this stays within the 825 days that Apple's systems accept.
constexpr std::chrono::days kServerLifetime{450};
constexpr std::chrono::days kRenewWithin{365};
constexpr size_t kMaxPemBytes = size_t{1} << 20;

}  // namespace

ServerTls::ServerTls(net::Executor& loop, const Config& config, net::Credential authority,
                     net::TlsContext context)
    : settings_(config.tls),
      authority_(std::move(authority)),
      names_(config.tls.names),
      context_(std::move(context)),
      timer_(loop) {
  // Muster's own clients go by the authority alone. The names are for browsers, curl and their kind.
  names_.insert(names_.end(), {"localhost", "127.0.0.1", "::1", config.listen.host, net::OwnAddress()});
  if (!jobspec::CheckIdentifier(HostName()).ok()) return;
  names_.push_back(HostName());
  if (const std::string full =
          net::IsLoopback(config.listen.host) ? "" : net::FullNameOf(HostName(), std::chrono::seconds(1));
      jobspec::CheckIdentifier(full).ok())
    names_.push_back(full);
}

Result<std::unique_ptr<ServerTls>> ServerTls::Make(net::Executor& loop, const Config& config,
                                                   net::Credential authority, const std::string& address) {
  MUSTER_ASSIGN(net::TlsContext context, net::TlsContext::ForServer(authority.certificate));
  auto tls = std::make_unique<ServerTls>(loop, config, std::move(authority), std::move(context));
  if (!address.empty()) tls->names_.push_back(address);
  MUSTER_TRY(tls->RenewOwn());
  // Agents and jobs do not need the site's certificate, so they must not wait for it.
  if (const Status read = tls->ReadSite(); !read.ok())
    log::Warn("{}", tls->last_error_ = read.error().Line());
  tls->RefreshLater();
  return tls;
}

Status ServerTls::RenewOwn() {
  if (const auto left = net::TimeLeft(own_.certificate); left.ok() && *left > kRenewWithin) return {};
  net::CertificateOrder order{.use = net::CertificateOrder::Use::kServer,
                              .name = "muster-scheduler",
                              .hosts = names_,
                              .lifetime = kServerLifetime};
  own_.key = net::MakeKey();
  MUSTER_ASSIGN(order.public_key, net::PublicKeyOf(own_.key));
  MUSTER_ASSIGN(own_.certificate, net::IssueCertificate(authority_, order));
  return context_.SetOwn({own_.certificate + authority_.certificate, own_.key});
}

Status ServerTls::ReadSite() {
  if (settings_.certificate.empty()) return {};
  const auto read = [&]() -> Status {
    net::Credential site;
    MUSTER_ASSIGN(site.certificate, ReadFile(settings_.certificate, kMaxPemBytes));
    MUSTER_ASSIGN(site.key, ReadFile(settings_.key, kMaxPemBytes));
    if (site.certificate == site_.certificate && site.key == site_.key) return {};
    MUSTER_TRY(context_.SetSite(site));
    site_ = std::move(site);
    return {};
  };
  const Status status = read();
  if (status.ok()) return {};
  return Invalid(
      Format("tls: cannot use {} with {}: {}", settings_.certificate, settings_.key, status.error().message),
      "both must be in PEM form, readable by the scheduler's user, and the key must have no password");
}

void ServerTls::RefreshLater() {
  timer_.Start(std::chrono::seconds(settings_.certificate.empty() ? 3600 : 10), [this] {
    Status status = RenewOwn();
    if (status.ok()) status = ReadSite();
    const std::string error = status.ok() ? "" : status.error().Line();
    if (std::exchange(last_error_, error) != error && !error.empty())
      log::Warn("{}; the last certificate stays in use", error);
    RefreshLater();
  });
}

}  // namespace muster::scheduler
