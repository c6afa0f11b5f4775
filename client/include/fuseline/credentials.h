// How a client and a server prove themselves to each other.

#pragma once

#include <string>

namespace fuseline {

struct Credentials {
  bool tls = false;  // Any of the next four implies it.
  // PEM texts: those who may sign the server's certificate, if not the system's; and the client's
  // own certificate and key, for a server that asks for them.
  std::string roots;
  std::string certificate;
  std::string key;
  std::string server_name;  // In the server's certificate, if it is not the address's host.

  std::string token;  // Sent with each call. Without TLS, anyone on the way can read it.

  bool uses_tls() const {
    return tls || !roots.empty() || !certificate.empty() || !key.empty() || !server_name.empty();
  }
};

}  // namespace fuseline
