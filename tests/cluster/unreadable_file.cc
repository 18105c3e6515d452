// For LD_PRELOAD: fails each pread of the file at the path UNREADABLE_FILE with EIO. A test starts
// the fault by making that path a symbolic link.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

// NOLINTNEXTLINE(readability-*): the names are libc's.
extern "C" ssize_t pread(int file, void* buffer, size_t size, off_t offset) {
  static const char* const kPath = std::getenv("UNREADABLE_FILE");
  struct stat unreadable{};
  struct stat opened{};
  if (kPath != nullptr && stat(kPath, &unreadable) == 0 && fstat(file, &opened) == 0 &&
      opened.st_dev == unreadable.st_dev && opened.st_ino == unreadable.st_ino) {
    errno = EIO;
    return -1;
  }
  return syscall(SYS_pread64, file, buffer, size, offset);
}
