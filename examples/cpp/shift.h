#pragma once

#include <mpsnn/mpsnn.h>

/// Moves a node's windows down and to the right, and repeats the image's edge where they leave it.
class Shift : public mpsnn::Padding {
 public:
  explicit Shift(int64_t pixels) : pixels_(pixels) {}

  mpsnn::ImageDescriptor destination_descriptor(std::span<const mpsnn::ImageDescriptor> /*sources*/,
                                                std::span<const mpsnn::ImageDescriptor> /*states*/,
                                                mpsnn::Kernel& kernel,
                                                const mpsnn::ImageDescriptor& suggested) const override {
    kernel.offset = pixels_;
    kernel.edge_mode = mpsnn::EdgeMode::clamp;
    return suggested;
  }

  // The rest is for model files. The name and the data match those of the Python class in save_model.py.

  std::string class_name() const override { return "Shift"; }
  mpsnn::Attributes encode() const override { return {{"pixels", pixels_}}; }

  static std::shared_ptr<const Shift> decode(const mpsnn::Attributes& data) {
    const int64_t* pixels = data.contains("pixels") ? data.at("pixels").as<int64_t>() : nullptr;
    if (!pixels) throw mpsnn::Error("Shift needs an integer, pixels");
    return std::make_shared<Shift>(*pixels);
  }

 private:
  int64_t pixels_;
};
