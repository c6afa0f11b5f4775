// TSan is set to ignore the C library's functions, for the sake of the prebuilt libraries. The
// linker sends our own code's calls here, so that those are still checked.

#include <cstddef>
#include <cstring>

// NOLINTBEGIN(bugprone-reserved-identifier, misc-use-internal-linkage)
extern "C" {

void __tsan_read_range(const void* start, size_t size);
void __tsan_write_range(void* start, size_t size);

void* __wrap___tsan_memmove(void* to, const void* from, size_t size) {
  __tsan_read_range(from, size);
  __tsan_write_range(to, size);
  return std::memmove(to, from, size);
}

void* __wrap___tsan_memcpy(void* to, const void* from, size_t size) {
  return __wrap___tsan_memmove(to, from, size);
}

void* __wrap___tsan_memset(void* to, int byte, size_t size) {
  __tsan_write_range(to, size);
  return std::memset(to, byte, size);
}
}
// NOLINTEND(bugprone-reserved-identifier, misc-use-internal-linkage)
