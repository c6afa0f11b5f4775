// example [SERVER]: registers a dense layer, and calls it both ways.

#include <future>
#include <iostream>
#include <vector>

#include "absl/strings/str_join.h"
#include "fuseline/builder.h"
#include "fuseline/client.h"
#include "fuseline/tensor.h"

namespace {

namespace v1 = fuseline::v1;
using fuseline::MakeTensor;

v1::Graph DenseLayer() {
  fuseline::expr::Builder builder;
  const auto x = builder.Input("x", v1::F32, {-1, 2});
  const auto w = builder.Constant(MakeTensor({2, 2}, std::vector<float>{1, 2, 3, -4}));
  const auto b = builder.Constant(MakeTensor({2}, std::vector<float>{10, 0}));
  return builder.Build({{"y", Relu(MatMul(x, w) + b)}}).value();
}

bool Print(const absl::StatusOr<v1::ExecuteResponse>& response) {
  if (!response.ok()) {
    std::cerr << response.status() << '\n';
    return false;
  }
  const v1::Tensor& y = response->outputs(0);
  std::cout << y.name() << " = " << absl::StrJoin(*fuseline::ElementsOf<float>(y), " ") << '\n';
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  fuseline::Client client(argc > 1 ? argv[1] : "127.0.0.1:8001", {.timeout = absl::Minutes(1)});
  const absl::StatusOr<std::string> id = client.RegisterGraph(DenseLayer());
  if (!id.ok()) return Print(id.status()) ? 0 : 1;

  v1::ExecuteRequest request;
  request.set_graph_id(*id);
  *request.add_inputs() = MakeTensor({1, 2}, std::vector<float>{1, 1});
  if (!Print(client.Execute(request))) return 1;

  std::promise<bool> printed;
  std::future<bool> succeeded = printed.get_future();
  client.ExecuteAsync(request, [printed = std::move(printed)](const auto& response) mutable {
    printed.set_value(Print(response));
  });
  return succeeded.get() ? 0 : 1;
}
