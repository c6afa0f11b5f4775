// Makes mimalloc the allocator of a whole program, gRPC's slices included. It keeps the memory of
// large messages for the next, where glibc would map and unmap each, and frees across threads
// without a lock. Its packaged library does not replace malloc by itself.

#include <mimalloc.h>

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {
void* malloc(size_t size) noexcept { return mi_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return mi_calloc(count, size); }
void* realloc(void* block, size_t size) noexcept { return mi_realloc(block, size); }
void free(void* block) noexcept { mi_free(block); }
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return mi_aligned_alloc(alignment, size);
}
void* memalign(size_t alignment, size_t size) noexcept { return mi_memalign(alignment, size); }
int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  return mi_posix_memalign(block, alignment, size);
}
void* valloc(size_t size) noexcept { return mi_valloc(size); }
void* pvalloc(size_t size) noexcept { return mi_pvalloc(size); }
size_t malloc_usable_size(void* block) noexcept { return mi_malloc_usable_size(block); }
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
