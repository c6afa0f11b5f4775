// A folder for the readers that take a path.

#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace fuseline::test {

class Scratch {
 public:
  Scratch() { std::filesystem::create_directory(folder_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder_); }

  std::filesystem::path Write(std::string_view name, std::string_view contents) const {
    std::filesystem::remove(folder_ / name);  // File systems flush a file that is truncated.
    std::ofstream(folder_ / name, std::ios::binary) << contents;
    return folder_ / name;
  }

 private:
  const std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("fuseline-fuzz-" + std::to_string(getpid()));
};

}  // namespace fuseline::test
