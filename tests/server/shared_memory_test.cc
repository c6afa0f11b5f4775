#include "server/oip/shared_memory.h"

#include "gtest/gtest.h"

namespace fuseline::oip {
namespace {

TEST(SharedMemory, IsOnlyForPeersOnThisHost) {
  for (const char* peer : {"unix:", "unix:/run/a", "ipv4:127.0.0.1:5", "ipv6:%5B::1%5D:5"}) {
    EXPECT_TRUE(IsLocalPeer(peer)) << peer;
  }
  for (const char* peer : {"", "unknown", "ipv4:192.0.2.127:5", "ipv4:12.7.0.1:5",
                           "ipv6:%5B::10%5D:5", "ipv6:%5B2001:db8::1%5D:5"}) {
    EXPECT_FALSE(IsLocalPeer(peer)) << peer;
  }
}

}  // namespace
}  // namespace fuseline::oip
