#include "server/server.h"

#include <chrono>
#include <exception>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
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

std::string WithPort(std::string_view address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::Status CannotListen(std::string_view what, std::string_view address) {
  return absl::UnavailableError(absl::StrCat("cannot serve ", what, " on ", address,
                                             ": the port is in use, or this is no HOST:PORT here"));
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(std::unique_ptr<Engine> engine)
      : engine_(std::move(engine)),
        respond_(*engine_->metrics()),
        service_(*engine_, respond_),
        oip_service_(*engine_, respond_) {}

  ~RunningServer() override {
    if (grpc_ == nullptr) return;
    // Calls that would never end by themselves, such as health watches, are cancelled after this.
    constexpr auto kGrace = std::chrono::seconds(30);
    grpc_->GetHealthCheckService()->Shutdown();
    oip_service_.CloseStreams();
    grpc_->Shutdown(std::chrono::system_clock::now() + kGrace);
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
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    Configure(builder);
    builder.RegisterService(&service_);
    builder.RegisterService(&oip_service_);
    grpc_ = builder.BuildAndStart();
    if (grpc_ == nullptr) return CannotListen("gRPC", address);
    SetServing(false);
    address_ = WithPort(address, port);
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
  std::unique_ptr<grpc::Server> grpc_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Start(options.engine));
  auto server = std::make_unique<RunningServer>(std::move(engine));
  RETURN_IF_ERROR(server->ServeMetrics(options.metrics));
  RETURN_IF_ERROR(server->ServeGrpc(options.listen));
  RETURN_IF_ERROR(server->LoadModels());
  return server;
}

}  // namespace fuseline
