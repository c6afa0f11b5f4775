#pragma once

#include <filesystem>
#include <string>

namespace fuseline {

// A new folder, which ends with this object. If the process is killed, the next one made in the
// same parent removes it.
class Scratch {
 public:
  explicit Scratch(const std::filesystem::path& parent);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // For an exit that runs no destructors.
  void Remove() const;

  // Empty if it could not be made.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int lock_ = -1;
};

}  // namespace fuseline
