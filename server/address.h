// Addresses to listen on: HOST:PORT, [IPV6]:PORT or unix:PATH.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace fuseline {

struct HostPort {
  std::string host;
  int port = 0;

  static absl::StatusOr<HostPort> Parse(std::string_view address);
};

bool IsUnixSocket(std::string_view address);

// Whether a server answers at a Unix socket, which gRPC would replace as it does one left over.
bool IsLiveSocket(std::string_view address);

// Whether only this host can reach it.
absl::StatusOr<bool> IsLoopback(std::string_view address);

std::string WithPort(std::string_view address, int port);

// The error for an address that cannot be bound.
absl::Status CannotListen(std::string_view flag, std::string_view address);

}  // namespace fuseline
