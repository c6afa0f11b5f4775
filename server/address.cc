#include "server/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace fuseline {
namespace {

constexpr std::string_view kUnix = "unix:";

}  // namespace

absl::StatusOr<HostPort> HostPort::Parse(std::string_view address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("an address must be HOST:PORT, but is \"", address, "\""));
  }
  const std::string_view host = address.substr(0, colon);
  return HostPort{std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")), port};
}

bool IsUnixSocket(std::string_view address) { return address.starts_with(kUnix); }

bool IsLiveSocket(std::string_view address) {
  if (!absl::ConsumePrefix(&address, kUnix)) return false;
  sockaddr_un name = {.sun_family = AF_UNIX};
  address.copy(name.sun_path, sizeof name.sun_path - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool live = connect(probe, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
  close(probe);
  return live;
}

absl::StatusOr<bool> IsLoopback(std::string_view address) {
  if (IsUnixSocket(address)) return true;
  ASSIGN_OR_RETURN(const HostPort parts, HostPort::Parse(address));
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(parts.host.c_str(), nullptr, nullptr, &found); error != 0) {
    return absl::InvalidArgumentError(absl::StrCat(address, ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    std::array<char, NI_MAXHOST> digits = {};
    getnameinfo(found->ai_addr, found->ai_addrlen, digits.data(), digits.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string_view host = digits.data();
    if (!host.starts_with("127.") && host != "::1") return false;
  }
  return true;
}

std::string WithPort(std::string_view address, int port) {
  if (IsUnixSocket(address)) return std::string(address);
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::Status CannotListen(std::string_view flag, std::string_view address) {
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", address,
                   ": it is in use, or no address of this host; choose another with ", flag));
}

}  // namespace fuseline
