#pragma once

// Helpers for user-specified files. A node's own data is accessed through storage/.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/format.h"

namespace gyre {

// These return INVALID_ARGUMENT if the input cannot be read or is larger than `bytes_max`.
inline absl::StatusOr<std::string> ReadStream(std::istream& input, const std::string& name,
                                              size_t bytes_max) {
  std::string text(bytes_max + 1, '\0');
  if (!input.read(text.data(), text.size()).eof()) {
    return absl::InvalidArgumentError(FormatText(
        "cannot read {}: {}", name,
        input ? FormatText("it exceeds {} MiB", bytes_max >> 20) : std::strerror(errno)));
  }
  return text.substr(0, input.gcount());
}

inline absl::StatusOr<std::string> ReadSmallFile(const std::string& path,
                                                 size_t bytes_max = size_t{1} << 20) {
  std::ifstream file(path, std::ios::binary);
  return ReadStream(file, path, bytes_max);
}

// Syncs `descriptor`, atomically renames its file from `from` to `to`, and syncs the parent
// directory. Returns false and sets errno on failure.
inline bool RenameDurably(int descriptor, const std::filesystem::path& from,
                          const std::filesystem::path& to) {
  if (fsync(descriptor) != 0 || rename(from.c_str(), to.c_str()) != 0) return false;
  const int directory = open(absolute(to).parent_path().c_str(), O_RDONLY | O_DIRECTORY);
  const bool is_synced = directory >= 0 && fsync(directory) == 0;
  if (directory >= 0) close(directory);
  return is_synced;
}

}  // namespace gyre
