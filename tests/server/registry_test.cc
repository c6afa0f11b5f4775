#include "server/registry.h"

#include <memory>
#include <string>

#include "gtest/gtest.h"

namespace fuseline {
namespace {

std::shared_ptr<const Graph> GraphOf(const std::string& id, int64_t kilobytes) {
  const Constant constant = {
      std::make_shared<Tensor>(TensorType{{DType::kU8}, {1000 * kilobytes}})};
  return std::make_shared<Graph>(Graph{id, {{"c", constant}}});
}

TEST(Registries, DropTheLeastRecentlyUsedGraphWhenFull) {
  Registry registry({.max_graphs = 2, .max_bytes = 100'000});
  registry.Add(GraphOf("a", 10));
  registry.Add(GraphOf("b", 10));
  ASSERT_TRUE(registry.Find("a").ok());
  registry.Add(GraphOf("c", 10));
  EXPECT_EQ(registry.Find("b").status().code(), absl::StatusCode::kNotFound);
  EXPECT_TRUE(registry.Find("a").ok());

  registry.Add(GraphOf("d", 95));
  EXPECT_FALSE(registry.Find("a").ok());
  EXPECT_TRUE(registry.Find("d").ok());
}

}  // namespace
}  // namespace fuseline
