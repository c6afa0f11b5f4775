#include "server/monitor.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 512
#include <httplib.h>

#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "prometheus/text_serializer.h"
#include "server/address.h"

namespace fuseline {
namespace {

class HttpMonitor final : public Monitor {
 public:
  explicit HttpMonitor(Engine& engine) {
    http_.Get("/metrics", [&engine](const httplib::Request&, httplib::Response& response) {
      response.set_content(prometheus::TextSerializer().Serialize(engine.metrics().Collect()),
                           "text/plain; version=0.0.4; charset=utf-8");
    });
    // The second of each is the Open Inference Protocol's, which Triton's deployments probe.
    AddProbe({"/livez", "/v2/health/live"}, [&engine] { return engine.Liveness(); });
    AddProbe({"/readyz", "/v2/health/ready"}, [&engine] { return engine.Readiness(); });
    // By default it sets SO_REUSEPORT, and a second server could take the same port.
    http_.set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    // A connection holds a thread, so none may linger.
    http_.new_task_queue = [] { return new httplib::ThreadPool(2, /*max_n=*/512); };
    http_.set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_read_timeout(1);
    http_.set_payload_max_length(0);
  }

  ~HttpMonitor() override { http_.stop(); }

  absl::Status Listen(const std::string& address) {
    ASSIGN_OR_RETURN(HostPort at, HostPort::Parse(address));
    if (at.port == 0) {
      at.port = http_.bind_to_any_port(at.host);
    } else if (!http_.bind_to_port(at.host, at.port)) {
      at.port = -1;
    }
    if (at.port < 0) return CannotListen("--metrics", address);
    address_ = WithPort(address, at.port);
    thread_ = std::jthread([this] { http_.listen_after_bind(); });
    http_.wait_until_ready();
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }

 private:
  void AddProbe(std::initializer_list<const char*> paths,
                const std::function<absl::Status()>& ask) {
    for (const char* path : paths) {
      http_.Get(path, [ask](const httplib::Request&, httplib::Response& response) {
        const absl::Status verdict = ask();
        response.status = verdict.ok() ? httplib::OK_200 : httplib::ServiceUnavailable_503;
        response.set_content(absl::StrCat(verdict.ok() ? "ok" : verdict.message(), "\n"),
                             "text/plain");
      });
    }
  }

  httplib::Server http_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Monitor>> Monitor::Start(const std::string& address,
                                                        Engine& engine) {
  auto monitor = std::make_unique<HttpMonitor>(engine);
  RETURN_IF_ERROR(monitor->Listen(address));
  return monitor;
}

}  // namespace fuseline
