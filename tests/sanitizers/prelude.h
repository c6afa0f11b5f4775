// Comes before every file of a sanitized build.

#pragma once

#include "absl/base/config.h"
#include "grpc/support/port_platform.h"

// Under a sanitizer, the types of Abseil, protobuf and gRPC change their layout and poison their
// spare bytes. The prebuilt libraries, which share them with us, do neither.
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#undef GRPC_ASAN_ENABLED
#undef GRPC_TSAN_ENABLED

// Checks indices into spans and inlined vectors, whose spare room ASan takes for theirs.
#undef ABSL_OPTION_HARDENED
#define ABSL_OPTION_HARDENED 1
