#include "server/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "prometheus/exposer.h"
#include "proto/transport.h"
#include "server/oip/service.h"
#include "server/service.h"

namespace fuseline {
namespace {

constexpr std::string_view kUnix = "unix:";

// gRPC would replace another server's socket as it does one that is left over.
bool IsLiveSocket(std::string_view address) {
  if (!absl::ConsumePrefix(&address, kUnix)) return false;
  sockaddr_un name = {.sun_family = AF_UNIX};
  address.copy(name.sun_path, sizeof name.sun_path - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool live = connect(probe, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
  close(probe);
  return live;
}

std::string WithPort(std::string_view address, int port) {
  if (address.starts_with(kUnix)) return std::string(address);
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::Status CannotListen(std::string_view what, std::string_view address) {
  return absl::UnavailableError(absl::StrCat("cannot serve ", what, " on ", address,
                                             ": it is in use, or no address of this host"));
}

class RunningServer final : public Server {
 public:
  RunningServer(std::unique_ptr<Engine> engine, bool shared_memory)
      : engine_(std::move(engine)),
        respond_(*engine_),
        service_(*engine_, respond_),
        oip_service_(*engine_, respond_, shared_memory) {}

  ~RunningServer() override {
    if (grpc_ == nullptr) return;
    // Calls that would never end by themselves, such as health watches, are cancelled after this.
    constexpr auto kGrace = std::chrono::seconds(30);
    grpc_->GetHealthCheckService()->Shutdown();
    respond_.CloseStreams();
    grpc_->Shutdown(std::chrono::system_clock::now() + kGrace);
    respond_.AwaitCalls();
  }

  std::string address() const override { return address_; }
  std::string metrics_address() const override { return metrics_address_; }

  absl::Status ServeMetrics(const std::string& address) {
    try {
      exposer_ = std::make_unique<prometheus::Exposer>(address);
    } catch (const std::exception&) {
      return CannotListen("metrics", address);
    }
    exposer_->RegisterCollectable(engine_->metrics());
    metrics_address_ = WithPort(address, exposer_->GetListeningPorts().at(0));
    return absl::OkStatus();
  }

  absl::Status ServeGrpc(const std::string& address) {
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    std::vector<std::string> each = absl::StrSplit(address, ',');
    std::vector<int> ports(each.size());
    grpc::ServerBuilder builder;
    for (size_t i = 0; i < each.size(); ++i) {
      if (IsLiveSocket(each[i])) return CannotListen("gRPC", each[i]);
      builder.AddListeningPort(each[i], grpc::InsecureServerCredentials(), &ports[i]);
    }
    Configure(builder);
    builder.RegisterService(&service_);
    builder.RegisterService(&oip_service_);
    Queues& queues = queues_.emplace(builder);
    grpc_ = builder.BuildAndStart();
    if (grpc_ == nullptr) return CannotListen("gRPC", address);
    SetServing(false);
    service_.Start(queues);
    oip_service_.Start(queues);
    queues.Start();
    std::ranges::transform(each, ports, each.begin(), WithPort);
    address_ = absl::StrJoin(each, ",");
    return absl::OkStatus();
  }

  absl::Status LoadModels() {
    RETURN_IF_ERROR(engine_->models().LoadAll()).SetPrepend() << "cannot read the model folder ";
    SetServing(true);
    return absl::OkStatus();
  }

 private:
  void SetServing(bool serving) {
    for (const char* service : {"", v1::Fuseline::service_full_name(),
                                inference::GRPCInferenceService::service_full_name()}) {
      grpc_->GetHealthCheckService()->SetServingStatus(service, serving);
    }
  }

  std::unique_ptr<Engine> engine_;
  Responder respond_;
  Service service_;
  oip::Service oip_service_;
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::optional<Queues> queues_;
  std::unique_ptr<grpc::Server> grpc_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Start(options.engine));
  auto server = std::make_unique<RunningServer>(std::move(engine), options.shared_memory);
  RETURN_IF_ERROR(server->ServeMetrics(options.metrics));
  RETURN_IF_ERROR(server->ServeGrpc(options.listen));
  RETURN_IF_ERROR(server->LoadModels());
  return server;
}

}  // namespace fuseline
