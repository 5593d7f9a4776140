#include "devices/cuda/choices.h"

#include <filesystem>
#include <fstream>
#include <unordered_map>

#include "core/text.h"
#include "devices/cuda/gpu.h"

namespace mpsnn::cuda {
namespace {

/// Each line of the file is the hash of a key, a space, and the name of a method.
struct Choices {
  Choices() {
    const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
    if (!(cache && *cache) && !home) return;
    path = (cache && *cache ? cache : std::filesystem::path(home) / ".cache") / "mpsnn" /
           text("cuda-methods-", gpu().capability, '-', gpu().multiprocessors, '-', api().cudnnGetVersion(), ".txt");
    std::ifstream file(path);
    for (std::string hash, method; std::getline(file >> hash >> std::ws, method);) methods[hash] = method;
  }

  std::filesystem::path path;
  std::unordered_map<std::string, std::string> methods;
};

Choices& choices() {
  static Choices loaded;
  return loaded;
}

std::string hash_of(const std::string& key) { return text(std::hex, std::hash<std::string>{}(key)); }

}  // namespace

std::string recall_choice(const std::string& key) { return choices().methods[hash_of(key)]; }

void remember_choice(const std::string& key, const std::string& method) {
  choices().methods[hash_of(key)] = method;
  std::error_code ignored;
  std::filesystem::create_directories(choices().path.parent_path(), ignored);
  std::ofstream(choices().path, std::ios::app) << text(hash_of(key), ' ', method, '\n');
}

}  // namespace mpsnn::cuda
