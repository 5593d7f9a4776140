#include "io/container.h"

#include <bit>
#include <charconv>
#include <cstdio>
#include <cstring>

#include "core/text.h"
#include "io/crc32.h"
#include "io/json.h"
#include "io/record.h"

namespace mpsnn::io {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// Every version's header starts with `signature`, the version and a quote. The checksum covers what follows it.
constexpr std::string_view signature = R"({"__metadata__":{"mpsnn.version":")";
constexpr std::string_view before_checksum = R"(","mpsnn.crc32":")";
constexpr size_t length_bytes = 8, checksum_digits = 8, data_alignment = 64;

std::string opening() { return std::string(signature) + std::to_string(format_version) + std::string(before_checksum); }

std::span<char> bytes_of(const Tensor& tensor) { return {static_cast<char*>(tensor.data()), tensor.bytes()}; }
std::string_view as_text(std::span<const char> bytes) { return {bytes.data(), bytes.size()}; }

/// The checksum's digits, for a header that starts with opening() and for tensors in file order.
std::string checksum(std::string_view header, std::span<const Tensor> tensors) {
  uint32_t sum = crc32(header.substr(opening().size() + checksum_digits));
  for (const Tensor& tensor : tensors) sum = crc32(as_text(bytes_of(tensor)), sum);
  char digits[checksum_digits + 1];
  std::snprintf(digits, sizeof digits, "%08x", sum);
  return digits;
}

/// Checks the signature and the version before it trusts the length.
std::string read_header(ByteSource& source) {
  const size_t fixed = length_bytes + opening().size() + checksum_digits;
  std::string start(std::min<uint64_t>(source.size, fixed), '\0');
  source.read(start);
  if (start.empty()) fail("is empty");
  std::string header = start.substr(std::min(start.size(), length_bytes));
  if (!header.starts_with(signature)) {
    if (signature.starts_with(header)) fail("is truncated, or is not an mpsnn model file");
    fail("is not an mpsnn model file");
  }
  int version = 0;
  std::from_chars(header.data() + signature.size(), header.data() + header.size(), version);
  if (version > format_version) {
    fail("has format version ", version, ", but this mpsnn reads up to version ", format_version, "; upgrade mpsnn");
  }

  uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  if (length > max_header_bytes) fail("is damaged: a header is at most ", max_header_bytes, " bytes, got ", length);
  if (length > source.size - length_bytes) fail("is truncated: it ends inside its header");
  if (length_bytes + length < fixed || !header.starts_with(opening())) fail("is damaged: its header starts wrongly");
  header.resize(length);
  source.read(std::span(header).subspan(fixed - length_bytes));
  return header;
}

struct Entry {
  std::string name;
  Shape shape;
  int64_t begin, end;
};

/// The tensors in file order. They must follow each other without gaps.
std::vector<Entry> read_entries(Attributes header) {
  std::vector<Entry> entries;
  for (auto& [name, fields] : header) {
    Record tensor(std::move(fields), "a tensor");
    if (tensor.string("dtype") != "F32") fail("tensors must be F32, got ", tensor.string("dtype"));
    const Shape shape = tensor.integers("shape", 1), offsets = tensor.integers("data_offsets", 0);
    if (offsets.rank() != 2 || offsets[1] - offsets[0] != shape.elements() * 4) {
      fail("the offsets ", offsets, " do not fit the shape ", shape);
    }
    entries.push_back({name, shape, offsets[0], offsets[1]});
  }
  std::ranges::sort(entries, {}, &Entry::begin);
  int64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != position) fail("a tensor starts at ", entry.begin, ", but the one before it ends at ", position);
    position = entry.end;
  }
  return entries;
}

}  // namespace

Encoded::Encoded(Container container) {
  // Written in parts, since the opening must come first and JSON objects keep no order.
  const auto members = [](const Attributes& data) { return to_json(data).substr(1); };
  std::string header = opening() + std::string(checksum_digits, '0') + "\",";
  header += members({{"mpsnn.model", std::move(container.model)}});
  Attributes entries;
  size_t position = 0;
  for (const auto& [name, tensor] : container.tensors) {
    entries[name] = Attributes{{"dtype", "F32"},
                               {"shape", Attribute::List(tensor.shape().begin(), tensor.shape().end())},
                               {"data_offsets", Attribute::List{position, position + tensor.bytes()}}};
    position += tensor.bytes();
    tensors_.push_back(tensor);
  }
  header += (entries.empty() ? "" : ",") + members(entries);
  header.append(-(length_bytes + header.size()) % data_alignment, ' ');
  if (header.size() > max_header_bytes) {
    fail("a model file's header is at most ", max_header_bytes, " bytes, but these nodes need ", header.size());
  }
  header.replace(opening().size(), checksum_digits, checksum(header, tensors_));
  const auto length = std::bit_cast<std::array<char, length_bytes>>(uint64_t{header.size()});
  header_ = std::string(as_text(length)) + header;
}

std::vector<std::string_view> Encoded::pieces() const {
  std::vector<std::string_view> pieces{header_};
  for (const Tensor& tensor : tensors_) pieces.push_back(as_text(bytes_of(tensor)));
  return pieces;
}

Container read_container(ByteSource source) {
  const std::string header = read_header(source);
  Container container;
  const std::vector<Entry> entries =
      blaming([] { return "is damaged"; },
              [&] {
                Attributes fields = from_json(header);
                container.model =
                    Record(std::move(fields.extract("__metadata__").mapped()), "the metadata").string("mpsnn.model");
                return read_entries(std::move(fields));
              });

  const uint64_t size = length_bytes + header.size() + (entries.empty() ? 0 : entries.back().end);
  if (source.size != size) {
    fail(source.size < size ? "is truncated" : "is damaged", ": expected ", size, " bytes, got ", source.size);
  }
  std::vector<Tensor> tensors;
  for (const Entry& entry : entries) {
    source.read(bytes_of(tensors.emplace_back(Tensor::empty(entry.shape))));
    container.tensors.emplace(entry.name, tensors.back());
  }
  if (header.compare(opening().size(), checksum_digits, checksum(header, tensors)) != 0) {
    fail("is damaged: its checksum does not match its contents");
  }
  return container;
}

}  // namespace mpsnn::io
