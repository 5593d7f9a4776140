#include "devices/cuda/kernel.h"

#include <bit>
#include <semaphore>
#include <thread>
#include <unordered_map>
#include <vector>

namespace mpsnn::cuda {

struct Kernel::Loaded {
  std::shared_ptr<CUmod_st> module;
  CUfunction function;
};

namespace {

struct Header {
  const char *name, *contents;
};

const Header headers[] = {
#include "embedded_headers.inc"
    // NVRTC has no standard library. kernels/common.cuh declares the little that the core's headers take from these.
    {"cstdint", ""},
    {"string_view", ""},
    {"mpsnn/shape.h", ""},
    {"mpsnn/tensor.h", ""},
};

std::string preamble() {
  using enum ChannelFormat;
  std::string formats;
  for (const ChannelFormat format : {unorm8, unorm16, float16, float32, bfloat16}) {
    formats += text(name(format), " = ", static_cast<int>(format), ", ");
  }
  return text("enum class ChannelFormat { ", formats, "};\n#include \"devices/cuda/kernels/common.cuh\"\n");
}

std::string compile(const std::string& source) {
  std::vector<const char*> names, contents;
  for (const Header& header : headers) {
    names.push_back(header.name);
    contents.push_back(header.contents);
  }
  nvrtcProgram program;
  check(api().nvrtcCreateProgram(&program, (preamble() + source).c_str(), "mpsnn.cu", std::ssize(names),
                                 contents.data(), names.data()));
  const std::shared_ptr<nvrtcProgram> owner(&program, api().nvrtcDestroyProgram);
  const std::string target = text("-arch=sm_", gpu().capability, gpu().is_hopper() ? "a" : "");
  const char* options[] = {target.c_str(), "-std=c++20", "-default-device", "-minimal"};
  const auto read = [&](auto get_size, auto get) {
    size_t size;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  if (api().nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    throw std::runtime_error(text("NVRTC: ", read(api().nvrtcGetProgramLogSize, api().nvrtcGetProgramLog).c_str()));
  }
  return read(api().nvrtcGetCUBINSize, api().nvrtcGetCUBIN);
}

std::shared_ptr<const Kernel::Loaded> load(const std::string& source, int64_t shared_bytes) {
  const std::string binary = compile(source);
  const ContextScope scope;
  CUmodule module;
  check(api().cuModuleLoadData(&module, binary.data()));
  Kernel::Loaded loaded{{module,
                         [](CUmodule unused) {
                           const ContextScope scope;
                           api().cuModuleUnload(unused);
                         }},
                        nullptr};
  check(api().cuModuleGetFunction(&loaded.function, module, "run"));
  check(api().cuFuncSetAttribute(loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
  return std::make_shared<const Kernel::Loaded>(std::move(loaded));
}

using Loading = Kernel::Loading;

/// Shares the kernels that are in use and the last few, and compiles one on each core at a time.
class Compiler {
 public:
  std::shared_ptr<const Loading> get(const std::string& source, int64_t shared_bytes) {
    std::lock_guard lock(mutex_);
    std::shared_ptr<const Loading> kernel = kernels_[source].lock();
    if (!kernel || has_failed(*kernel)) {
      cores_.acquire();
      const auto work = [=, this] {
        const std::shared_ptr<void> turn(nullptr, [this](void*) { cores_.release(); });
        return load(source, shared_bytes);
      };
      kernels_[source] = kernel = std::make_shared<const Loading>(std::async(std::launch::async, work));
    }
    if (++requests_ % recent_.size() == 0)
      std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
    return recent_[requests_ % recent_.size()] = kernel;
  }

 private:
  /// Loading fails when memory is short, which may pass.
  static bool has_failed(const Loading& loading) try {
    return loading.wait_for(std::chrono::seconds(0)) == std::future_status::ready && !loading.get();
  } catch (const std::exception&) {
    return true;
  }

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Loading>> kernels_;
  /// The winner of a timing is asked for again just after the trials have ended.
  std::array<std::shared_ptr<const Loading>, 128> recent_;
  size_t requests_ = 0;
  std::counting_semaphore<> cores_{std::max(std::thread::hardware_concurrency(), 1u)};
};

std::string literal(const WindowAxis& axis) {
  return text('{', join(std::bit_cast<std::array<int64_t, sizeof(WindowAxis) / sizeof(int64_t)>>(axis)), '}');
}

}  // namespace

std::string literal(float number) { return text("__uint_as_float(", std::bit_cast<uint32_t>(number), "u)"); }
std::string literal(ChannelFormat format) { return text("ChannelFormat::", name(format)); }
std::string literal(const Formula& formula) {
  return text("Scalar<Function::", name(formula.function), ">{", literal(formula.a), ", ", literal(formula.b), ", ",
              literal(formula.c), '}');
}

Source& Source::constant(std::string_view name, int64_t value) {
  return line("constexpr auto ", name, " = ", value, ';');
}

Source& Source::constant(std::string_view name, const Formula& formula) {
  return line("inline float ", name, "(float x) { return ", literal(formula), "(x); }");
}

Source& Source::constant(const Window& window) {
  return line("using Rows = Axis<WindowAxis", literal(window.rows), ">;")
      .line("using Columns = Axis<WindowAxis", literal(window.columns), ">;");
}

Kernel::Kernel(const Source& source, const Grid& grid) : grid_(grid) {
  if (grid.blocks > INT32_MAX) fail("a step is too large for the GPU: it needs ", grid.blocks, " blocks of threads");
  static Compiler* const compiler = new Compiler;
  loaded_ = compiler->get(source.str(), grid.shared_bytes);
}

void Kernel::launch(const void* arguments, CUstream stream) const {
  std::vector<CUlaunchAttribute> attributes;
  if (gpu().capability >= 90) {
    // The kernel may start while those before it run. It waits for them itself, in wait_for_earlier_kernels().
    attributes.push_back({CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {}, {}});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const auto size = [](int64_t count) { return static_cast<unsigned>(count); };
  if (grid_.cluster > 1) {
    attributes.push_back({CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {}, {}});
    attributes.back().value.clusterDim = {size(grid_.cluster), 1, 1};
  }
  const CUlaunchConfig configuration{
      size(grid_.blocks),          1, 1, size(grid_.threads), 1, 1, size(grid_.shared_bytes), stream, attributes.data(),
      size(std::ssize(attributes))};
  void* parameter = const_cast<void*>(arguments);
  check(api().cuLaunchKernelEx(&configuration, loaded_->get()->function, &parameter, nullptr));
}

}  // namespace mpsnn::cuda
