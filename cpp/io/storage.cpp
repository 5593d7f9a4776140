#include "io/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "core/text.h"

namespace mpsnn::io {
namespace {

namespace fs = std::filesystem;

/// macOS refuses a read or a write of more than 2 GiB.
constexpr size_t max_transfer = 1 << 30;
constexpr int max_links = 40;

[[noreturn]] void refuse(const char* action, const std::string& path, int number = errno) {
  throw fs::filesystem_error(action, path, std::error_code(number, std::generic_category()));
}

/// Makes a system call, again if a signal interrupts it.
template <class Call>
auto checked(const char* action, const std::string& path, const Call& call) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) refuse(action, path);
  }
}

struct Descriptor {
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  const int number;
};

void require_regular(const char* action, const std::string& path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) refuse(action, path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail("is a device, a pipe or a socket, but a model file must be a regular file");
}

/// Unlike fs::weakly_canonical, it also follows a link to a file that does not exist yet.
fs::path behind_links(const std::string& path) {
  fs::path target = path;
  for (int links = 0; fs::is_symlink(target); ++links) {
    if (links == max_links) refuse("cannot write", path, ELOOP);
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

}  // namespace

ByteSource ByteSource::of_file(const std::string& path) {
  const auto call = [path](const auto& function) { return checked("cannot read", path, function); };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const auto file =
      std::make_shared<Descriptor>(call([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }));
  struct stat status;
  call([&] { return fstat(file->number, &status); });
  require_regular("cannot read", path, status);
  return {static_cast<uint64_t>(status.st_size), [=](std::span<char> rest) {
            while (!rest.empty()) {
              const auto count =
                  call([&] { return ::read(file->number, rest.data(), std::min(rest.size(), max_transfer)); });
              if (count == 0) fail("was truncated while it was read");
              rest = rest.subspan(static_cast<size_t>(count));
            }
          }};
}

ByteSource ByteSource::of_memory(std::string_view bytes) {
  return {bytes.size(),
          [=](std::span<char> into) mutable { bytes.remove_prefix(bytes.copy(into.data(), into.size())); }};
}

void replace_file(const std::string& path, std::span<const std::string_view> pieces) {
  const auto call = [&](const auto& function) { return checked("cannot write", path, function); };
  const fs::path target = behind_links(path), folder = target.has_parent_path() ? target.parent_path() : ".";
  struct stat old;
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists) {
    require_regular("cannot write", path, old);
    call([&] { return access(target.c_str(), W_OK); });
  }

  std::random_device random;
  const fs::path temporary = folder / (".mpsnn-" + std::to_string(uint64_t{random()} << 32 | random()) + ".tmp");
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  const Descriptor file(call([&] { return open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode); }));
  try {
    // The umask may have taken bits away. A file system without permissions refuses, which does no harm.
    if (exists) fchmod(file.number, mode);
    for (std::string_view rest : pieces) {
      while (!rest.empty()) {
        const auto count = call([&] { return write(file.number, rest.data(), std::min(rest.size(), max_transfer)); });
        rest.remove_prefix(static_cast<size_t>(count));
      }
    }
    call([&] { return fsync(file.number); });
    call([&] { return rename(temporary.c_str(), target.c_str()); });
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  // Makes the rename outlast a power cut. Not every file system can, and the file is in place by now.
  fsync(Descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC)).number);
}

}  // namespace mpsnn::io
