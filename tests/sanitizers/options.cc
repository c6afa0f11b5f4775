// The sanitizers' settings. They are part of each program, so they hold in whatever environment a
// test starts it. Reports go to files, where they are found although no test reads the program's
// output or its exit status.

// NOLINTBEGIN(bugprone-reserved-identifier, misc-use-internal-linkage)
extern "C" {

// PoCL's LLVM replaces a thread's signal stack, which ASan would then fail to unmap.
const char* __asan_default_options() {
  return "handle_abort=1:use_sigaltstack=0:log_path=" FUSELINE_REPORTS;
}

// PoCL copies a path onto itself as it unpacks a binary. Our own code has no use for strcpy.
const char* __asan_default_suppressions() { return "interceptor_name:strcpy"; }

// OpenSSL keeps a random generator for each of gRPC's threads, and some of those outlast main.
const char* __lsan_default_suppressions() { return "leak:libcrypto.so"; }
const char* __lsan_default_options() { return "print_suppressions=0"; }

const char* __ubsan_default_options() { return "print_stacktrace=1:log_path=" FUSELINE_REPORTS; }

// TSan would see the prebuilt libraries allocate and copy, but not the atomics that order it all.
const char* __tsan_default_options() {
  return "handle_abort=1:ignore_interceptors_accesses=1:log_path=" FUSELINE_REPORTS;
}
}
// NOLINTEND(bugprone-reserved-identifier, misc-use-internal-linkage)
