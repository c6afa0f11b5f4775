// Load through the C++ SDK.

#pragma once

#include <memory>
#include <string>

#include "client/load/driver.h"
#include "fuseline/client.h"

namespace fuseline {

// A graph in `request` is registered, so that its constants stay on the device.
std::unique_ptr<Driver> NewFuselineDriver(const std::string& server, const ClientOptions& options,
                                          v1::ExecuteRequest request);

}  // namespace fuseline
