#include "server/models/repository.h"

#include "gtest/gtest.h"

namespace fuseline {
namespace {

// The server listens before it loads, and only UNAVAILABLE sends a caller to another replica.
TEST(ModelRepositories, KnowTheirFirstModelsBeforeLoadingBegins) {
  const ModelRepository models({}, {"first"}, {}, {});
  EXPECT_EQ(models.Find("first").status(),
            absl::UnavailableError("model \"first\" is not ready: loading"));
  EXPECT_EQ(models.Find("other").status().code(), absl::StatusCode::kNotFound);
}

}  // namespace
}  // namespace fuseline
