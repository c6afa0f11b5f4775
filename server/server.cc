#include "server/server.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "grpc/grpc.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "proto/transport.h"
#include "server/address.h"
#include "server/monitor.h"
#include "server/oip/service.h"
#include "server/service.h"

namespace fuseline {
namespace {

void SetLimits(const ServerOptions& options, grpc::ServerBuilder& builder) {
  // A message holds more than its tensors.
  const int64_t message_bytes = options.engine.limits.message_bytes + (INT_MAX - kMaxMessageBytes);
  builder.SetMaxReceiveMessageSize(static_cast<int>(message_bytes));
  // Messages that are still arriving count here, and queued inputs that lie where they arrived.
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(32);  // Reflection takes one for each stream, and asks for no token.
  builder.SetResourceQuota(quota.Resize(2 * (options.engine.scheduler.max_bytes + message_bytes)));
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.max_calls_per_connection);
  builder.AddChannelArgument(
      GRPC_ARG_MAX_CONNECTION_AGE_MS,
      static_cast<int>(absl::ToInt64Milliseconds(options.max_connection_age)));
  // A client that has vanished would otherwise keep its connection and streams for two hours.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 120'000);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
}

class RunningServer final : public Server {
 public:
  RunningServer(std::unique_ptr<AccessControl> access, std::unique_ptr<Engine> engine,
                const ServerOptions& options)
      : access_(std::move(access)),
        engine_(std::move(engine)),
        respond_(*engine_, *access_, options.responder),
        service_(MakeService(*engine_, respond_)),
        oip_service_(
            oip::MakeService(*engine_, respond_, options.shared_memory ? &regions_ : nullptr)) {}

  ~RunningServer() override { Drain(); }

  std::string address() const override { return address_; }
  std::string metrics_address() const override { return monitor_->address(); }
  Engine& engine() override { return *engine_; }

  void Drain() override {
    if (grpc_ == nullptr || std::exchange(drained_, true)) return;
    engine_->GoUnready();
    engine_->OnReadinessChange(nullptr);
    respond_.CloseStreams();
    const std::future<void> shutdown = std::async(std::launch::async, [&] { grpc_->Shutdown(); });
    respond_.AwaitCalls();
    // What is left would never end by itself: health watches, and clients that do not hang up.
    if (shutdown.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(grpc_->c_server());
    }
  }

  absl::Status Listen(const ServerOptions& options, std::vector<std::string> addresses) {
    ASSIGN_OR_RETURN(monitor_, Monitor::Start(options.metrics, *engine_));
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    std::vector<int> ports(addresses.size());
    grpc::ServerBuilder builder;
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (IsLiveSocket(addresses[i])) return CannotListen("--listen", addresses[i]);
      builder.AddListeningPort(addresses[i], access_->CredentialsFor(addresses[i]), &ports[i]);
    }
    Configure(builder);
    SetLimits(options, builder);
    builder.RegisterService(service_.get());
    builder.RegisterService(oip_service_.get());
    Queues& queues = queues_.emplace(builder);
    grpc_ = builder.BuildAndStart();
    if (grpc_ == nullptr) return CannotListen("--listen", options.listen);
    engine_->OnReadinessChange([this](bool ready) {
      for (const char* service : {"", "fuseline.v1.Fuseline", "inference.GRPCInferenceService"}) {
        grpc_->GetHealthCheckService()->SetServingStatus(service, ready);
      }
    });
    respond_.Start(queues);
    queues.Start();
    std::ranges::transform(addresses, ports, addresses.begin(), WithPort);
    address_ = absl::StrJoin(addresses, ",");
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<AccessControl> access_;
  std::unique_ptr<Engine> engine_;
  oip::Regions regions_;
  Responder respond_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Service> oip_service_;
  std::unique_ptr<Monitor> monitor_;
  std::optional<Queues> queues_;
  std::unique_ptr<grpc::Server> grpc_;
  std::string address_;
  bool drained_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  std::vector<std::string> addresses = absl::StrSplit(options.listen, ',');
  ASSIGN_OR_RETURN(std::unique_ptr<AccessControl> access,
                   AccessControl::Open(options.access, addresses));
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Start(options.engine));
  auto server = std::make_unique<RunningServer>(std::move(access), std::move(engine), options);
  RETURN_IF_ERROR(server->Listen(options, std::move(addresses)));
  return server;
}

}  // namespace fuseline
