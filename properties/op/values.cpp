#include "properties/op/values.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "reference/numerics/number_format.h"
#include "reference/spec/checks.h"
#include "support/machine.h"

namespace kernvet {
namespace {

// Filling more, value by value or in bulk, would take many seconds.
constexpr Index kMostElements = Index{1} << 28, kMostBulkElements = Index{1} << 31;
constexpr Index kLeastPool = 4096, kMostPool = 131072;
constexpr Index kRunElements = 251;  // a prime, so that runs line up with no tile

// SplitMix64's output function.
std::uint64_t mix(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

constexpr std::uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;

}  // namespace

Stream::Stream(const Descriptor& descriptor, std::string_view name)
    : Stream(descriptor.fields.unsigned64("data"), name) {}

Stream::Stream(std::uint64_t seed, std::string_view name) : key_(mix(seed + kGoldenGamma)) {
  for (const char letter : name) key_ = mix(key_ + static_cast<unsigned char>(letter));
}

std::uint64_t Stream::bits(Index i) const {
  return mix(key_ + kGoldenGamma * (static_cast<std::uint64_t>(i) + 1));
}

double Stream::normal(Index i) const {
  // Four uniform numbers add up to a bell of variance 1/3.
  const std::uint64_t word = bits(i);
  const std::uint64_t sum =
      (word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48);
  return (static_cast<double>(sum) - 131070.25) * (1.7320508075688772 / 65536);
}

double two_to(Index exponent) { return std::ldexp(1.0, static_cast<int>(exponent)); }

Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(Index)>& value) {
  if (shape.elements() > kMostElements) {
    reject(
        "the descriptor asks for a tensor of shape {}; the limit is 2^28 elements, or 2^31 with "
        "values=bulk",
        to_string(shape));
  }
  Tensor tensor = Tensor::zeros(dtype, shape);
  const double largest = is_float(dtype) ? reference::largest_value(dtype) : 0x1p62;
  std::byte* next = tensor.address(0);
  for (Index i = 0, count = shape.elements(), size = size_of(dtype); i < count; ++i, next += size) {
    const double x = value(i);
    reference::write_element(dtype, next, std::isfinite(x) ? std::clamp(x, -largest, largest) : x);
  }
  return tensor;
}

bool is_bulk(std::string_view family) { return family.starts_with("bulk") || family == "hollow"; }

bool is_hollow(const Descriptor& descriptor) { return descriptor.family() == "hollow"; }

Tensor untouched_zeros(DType dtype, const Shape& shape) {
  constexpr double kMostBytes = 0x1p36;
  const auto bytes =
      static_cast<std::size_t>(std::max<Index>(shape.elements(), 1) * size_of(dtype));
  if (static_cast<double>(bytes) > kMostBytes) throw Unsupported("no GPU holds so large a tensor");
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {TensorView::dense(memory, dtype, shape),
          std::shared_ptr<void>(memory, [bytes](void* first) { munmap(first, bytes); })};
}

Tensor fill(const Descriptor& descriptor, std::string_view name, DType dtype, const Shape& shape,
            const std::function<double(Index)>& value) {
  const Index count = shape.elements(), size = size_of(dtype);
  if (is_hollow(descriptor) && count > kMostFilledInHollow) return untouched_zeros(dtype, shape);
  if (!is_bulk(descriptor.family()) || count <= kLeastPool || count > kMostBulkElements)
    return tabulate(dtype, shape, value);
  const Index pooled = std::clamp(count / 16, kLeastPool, kMostPool);
  const Tensor pool = tabulate(dtype, {pooled}, value);
  const Stream starts = Stream(descriptor, name).child("runs");
  Tensor tensor = Tensor::zeros(dtype, shape);
  advise_huge_pages(tensor.data, count * size);
  for (Index first = 0; first < count; first += kRunElements) {
    std::memcpy(tensor.address(first), pool.address(starts.below(first, pooled - kRunElements)),
                std::min(kRunElements, count - first) * size);
  }
  return tensor;
}

double Distribution::operator()(const Stream& stream, Index i) const {
  if (constant) return 0.2 + 1.8 * stream.uniform(0);
  const bool far = outliers && stream.chance(~i, 0.01);
  return mean + spread * stream.normal(i) * (far ? 10 : 1);
}

Tensor draw_tensor(const Descriptor& descriptor, std::string_view name, DType dtype,
                   const Shape& shape, const Distribution& distribution) {
  const Stream stream(descriptor, name);
  return fill(descriptor, name, dtype, shape, [&](Index i) { return distribution(stream, i); });
}

Tensor integer_tensor(const Integers& values) {
  return tabulate(DType::i32, {std::ssize(values)},
                  [&](Index i) { return static_cast<double>(values[i]); });
}

Distribution common_family(std::string_view family) {
  if (family == "offset" || family == "bulk_offset") return {.mean = 1, .spread = 0.25};
  if (family == "outliers") return {.outliers = true};
  if (family == "small") return {.spread = 0.01};
  return {.constant = family == "constant"};
}

}  // namespace kernvet
