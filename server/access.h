// Who may connect, and what they may call. docs/operations.md has the security model.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "server/tokens.h"

namespace fuseline {

struct AccessOptions {
  // PEM files, which are read again when they change.
  std::filesystem::path tls_certificate;
  std::filesystem::path tls_key;
  std::filesystem::path tls_client_ca;  // If set, each client needs a certificate that it signed.
  std::filesystem::path tokens;
  bool allow_unauthenticated = false;  // Beyond loopback.
};

// Thread-safe.
class AccessControl {
 public:
  // Fails if a file is unfit, or if an address would let strangers in.
  static absl::StatusOr<std::unique_ptr<AccessControl>> Open(
      const AccessOptions& options, absl::Span<const std::string> addresses);

  // A Unix socket has its file's permissions, and no TLS.
  std::shared_ptr<grpc::ServerCredentials> CredentialsFor(std::string_view address) const;

  absl::Status Check(const grpc::ServerContext& context, Right needed);

 private:
  AccessOptions options_;
  bool loopback_only_ = true;
  std::optional<Tokens> tokens_;
};

}  // namespace fuseline
