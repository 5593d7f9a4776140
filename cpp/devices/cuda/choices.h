#pragma once

#include <string>

// The methods that timing has picked, kept in the user's cache folder. Later processes then start sooner, and give
// the same bits. Losing the file, or failing to write it, only costs time.

namespace mpsnn::cuda {

/// Empty if no choice was made for this key on this kind of GPU.
std::string recall_choice(const std::string& key);
void remember_choice(const std::string& key, const std::string& method);

}  // namespace mpsnn::cuda
