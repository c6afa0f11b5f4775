#pragma once

#include <cstddef>
#include <utility>

#include "absl/container/linked_hash_map.h"

namespace fuseline {

// A map that forgets its least recently used entry when it is full. Not thread-safe.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Null if absent. Valid until the next change.
  Value* Find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found);
    return &found->second;
  }

  void Put(const Key& key, Value value) {
    entries_.erase(key);
    if (entries_.size() == capacity_) TakeOldest();
    entries_.emplace(key, std::move(value));
  }

  void Erase(const Key& key) { entries_.erase(key); }

  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = predicate(entry->first, entry->second) ? entries_.erase(entry) : std::next(entry);
    }
  }

  // Only if not empty.
  Value TakeOldest() { return std::move(entries_.extract(entries_.begin()).mapped()); }

  size_t size() const { return entries_.size(); }

 private:
  size_t capacity_;
  absl::linked_hash_map<Key, Value> entries_;
};

}  // namespace fuseline
