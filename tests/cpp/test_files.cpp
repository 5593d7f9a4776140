#include <unistd.h>

#include <filesystem>

#include "io/crc32.h"
#include "shift.h"
#include "support.h"

namespace mpsnn::test {
namespace {

struct TemporaryFile {
  std::string path = std::filesystem::temp_directory_path() / ("mpsnn-test-" + std::to_string(getpid()));
  ~TemporaryFile() { std::filesystem::remove(path); }
};

TEST_CASE("the checksum is CRC-32") {
  const std::string_view pangram = "The quick brown fox jumps over the lazy dog";
  for (size_t cut = 0; cut <= pangram.size(); ++cut) {
    CHECK(io::crc32(pangram.substr(cut), io::crc32(pangram.substr(0, cut))) == 0x414FA339);
  }
}

TEST_CASE("a C++ policy loads the version 1 file of a Python one") {
  const std::string path = SAVED_FILES "/version1.mpsnn";
  CHECK_THROWS_WITH_AS(load(path), doctest::Contains("Shift, which is not in allowed_classes"), Error);
  const auto results = load(path, {.allowed_classes = {{"Shift", Shift::decode}}}).run({{ramp({1, 4, 4, 1})}});
  CHECK(floats(results[0]) == Floats{5, 0, 26, 10});
  CHECK(floats(results[1]) == Floats{10, 12, 14, 14, 18, 20, 22, 22, 26, 28, 30, 30, 26, 28, 30, 30});
}

TEST_CASE_FIXTURE(TemporaryFile, "what cannot be saved or read is refused") {
  CHECK_THROWS_WITH_AS(Graph(SoftMaxNode(ImageNode(), {.padding = Padding()})).save(path),
                       doctest::Contains("without a class_name()"), Error);
  CHECK_THROWS_WITH_AS(Graph(ImageNode("\xff")).save(path), doctest::Contains("UTF-8"), Error);
  CHECK_THROWS_AS(load(path), std::filesystem::filesystem_error);
}

TEST_CASE_FIXTURE(TemporaryFile, "a trainer learns, and its checkpoint resumes to the same bits") {
  seed(0);
  const ImageNode hidden = BatchNormalizationNode(ConvolutionNode(ImageNode(), {.channels = 8, .kernel = 3}));
  const FullyConnectedNode logits(DropoutNode(NeuronReLUNode(hidden), 0.9), {.channels = 3});
  Trainer trainer({LossNode(logits, LossType::softmax_cross_entropy)}, Adam{.learning_rate = 0.02}, {.device = "cpu"});
  const Tensor batch[] = {noise({3, 4, 5, 2}), ramp({3})};
  const float first = trainer.step(batch);
  for (int count = 0; count < 20; ++count) trainer.step(batch);
  CHECK(trainer.step(batch) < first / 10);

  trainer.save(path);
  Trainer resumed = Trainer::load(path, {.device = "cpu"});
  for (int count = 0; count < 3; ++count) CHECK(resumed.step(batch) == trainer.step(batch));
  CHECK(floats(resumed.parameters()[0].value()) == floats(trainer.parameters()[0].value()));
}

}  // namespace
}  // namespace mpsnn::test
