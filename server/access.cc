#include "server/access.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "files/file.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "server/address.h"

namespace fuseline {
namespace {

absl::Status Unfit(const std::filesystem::path& file, std::string_view wanted) {
  ERR_clear_error();
  RETURN_IF_ERROR(ReadFile(file).status());
  return InFile(file, absl::InvalidArgumentError(absl::StrCat("it must hold ", wanted)));
}

// gRPC would start with any files, and then fail every handshake.
absl::Status CheckTlsFiles(const AccessOptions& options) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls(SSL_CTX_new(TLS_server_method()),
                                                              SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(tls.get(), options.tls_certificate.c_str()) != 1) {
    return Unfit(options.tls_certificate, "the server's certificate, in PEM");
  }
  if (SSL_CTX_use_PrivateKey_file(tls.get(), options.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls.get()) != 1) {
    return Unfit(options.tls_key, "that certificate's key, in PEM and with no passphrase");
  }
  if (!options.tls_client_ca.empty() &&
      SSL_CTX_load_verify_file(tls.get(), options.tls_client_ca.c_str()) != 1) {
    return Unfit(options.tls_client_ca, "the certificates that sign the clients', in PEM");
  }
  return absl::OkStatus();
}

std::string_view BearerToken(const grpc::ServerContext& context) {
  constexpr std::string_view kScheme = "Bearer ";
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return {};
  const std::string_view value(header->second.data(), header->second.size());
  if (!absl::StartsWithIgnoreCase(value, kScheme)) return {};
  return absl::StripAsciiWhitespace(value.substr(kScheme.size()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<AccessControl>> AccessControl::Open(
    const AccessOptions& options, absl::Span<const std::string> addresses) {
  auto access = std::make_unique<AccessControl>();
  access->options_ = options;
  const bool tls = !options.tls_certificate.empty();
  if (tls) {
    RETURN_IF_ERROR(CheckTlsFiles(options));
  }
  if (!options.tokens.empty()) {
    RETURN_IF_ERROR(access->tokens_.emplace(options.tokens).Read());
  }
  for (const std::string& address : addresses) {
    ASSIGN_OR_RETURN(const bool loopback, IsLoopback(address));
    if (loopback) continue;
    access->loopback_only_ = false;
    if (!access->tokens_ && options.tls_client_ca.empty() && !options.allow_unauthenticated) {
      return absl::FailedPreconditionError(
          absl::StrCat("anyone who reaches ", address,
                       " could use the server: add --tokens or --tls-client-ca, or else "
                       "--allow-unauthenticated"));
    }
    LOG_IF(WARNING, access->tokens_ && !tls)
        << "without TLS, tokens reach " << address << " in the clear";
  }
  return access;
}

std::shared_ptr<grpc::ServerCredentials> AccessControl::CredentialsFor(
    std::string_view address) const {
  if (options_.tls_certificate.empty() || IsUnixSocket(address)) {
    return grpc::InsecureServerCredentials();
  }
  const auto files = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      options_.tls_key, options_.tls_certificate, options_.tls_client_ca,
      /*refresh_interval_sec=*/1);
  auto tls = grpc::experimental::TlsServerCredentialsOptions::Create(files);
  if (!options_.tls_client_ca.empty()) {
    tls->set_root_certificate_provider(files);
    tls->set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(*tls);
}

absl::Status AccessControl::Check(const grpc::ServerContext& context, Right needed) {
  if (needed == Right::kProbe) return absl::OkStatus();
  Right held = loopback_only_ ? Right::kAdmin : Right::kCompute;
  if (tokens_) held = tokens_->RightOf(BearerToken(context));
  if (held >= needed) return absl::OkStatus();
  if (held == Right::kCompute) {
    return absl::PermissionDeniedError(
        "loading and unloading models needs a token that is marked `admin` in the server's "
        "--tokens");
  }
  return absl::UnauthenticatedError(BearerToken(context).empty()
                                        ? "the call needs the header `authorization: Bearer TOKEN`"
                                        : "the server does not know this token");
}

}  // namespace fuseline
