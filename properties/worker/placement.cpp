#include "properties/worker/placement.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "properties/op/values.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr Index kGuardBytes = 512;  // before and after each tensor; also the alignment
constexpr Index kFarSpan = (Index{1} << 32) + (Index{1} << 29);

constexpr Index kMostCopiedBytes = 1 << 20;  // a larger dense output stays where it was written

Index aligned(Index bytes) { return (bytes + kGuardBytes - 1) / kGuardBytes * kGuardBytes; }

// What an output's elements start as: NaN in every floating-point type.
std::uint64_t poison_of(DType dtype) {
  return dtype == DType::e4m3fnuz || dtype == DType::e5m2fnuz ? 0x80 : ~std::uint64_t{0};
}

// A loop that runs one element too far reads one guard, and writes its result over another. That
// must change the bits there. So a guard is a signalling NaN, which any arithmetic changes, and its
// payload is the tensor's number, which a copy from another tensor changes. Other types have no
// such NaN, so their outputs' guards hold an arbitrary value that differs from their inputs'.
std::uint64_t guard_of(DType dtype, std::uint64_t number, bool is_input) {
  number %= 32;
  switch (dtype) {
    case DType::f16: return 0xFD00 | number;
    case DType::bf16: return 0xFFA0 | number;
    case DType::f32: return (0xFFA0 | number) << 16;
    case DType::f64: return (0x7FFA0 | number) << 45;
    default: return is_input ? poison_of(dtype) : 0x5A5A5A5A5A5A5A5A;
  }
}

void fill(std::byte* first, Index bytes, std::uint64_t element, DType dtype) {
  std::memcpy(first, &element, std::min(bytes, size_of(dtype)));
  for (Index done = size_of(dtype); done < bytes; done *= 2)
    std::memcpy(first + done, first, std::min(done, bytes - done));
}

void fill(const TensorView& tensor, std::uint64_t element) {
  const bool is_direct = tensor.is_dense();
  const Tensor dense = is_direct ? Tensor{tensor} : Tensor::zeros(tensor.dtype, tensor.shape);
  if (dense.elements() == 0) return;
  fill(dense.address(0), dense.elements() * size_of(dense.dtype), element, dense.dtype);
  if (!is_direct) copy_elements(dense, tensor);
}

// Counts are in elements.
struct Arrangement {
  Shape strides;
  Index lead = 0;  // before the first element
  Index span = 1;  // of one piece
  Index pieces = 1;
  Index piece_stride = 0;
};

// Outermost first.
std::vector<int> axis_order(int rank, const Names& words) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank >= 3 && contains(words, "swapped")) std::swap(order[rank - 3], order[rank - 2]);
  if (rank >= 3 && contains(words, "permuted")) std::reverse(order.begin(), order.end() - 1);
  if (rank >= 2 && contains(words, "transposed")) std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

Arrangement arrange(const Shape& shape, std::string_view layout) {
  const Names words = split(layout, "+");
  const std::vector<int> order = axis_order(shape.rank(), words);
  Arrangement result{.strides = shape,
                     .lead = contains(words, "unaligned") ? 1 : 0,
                     .span = contains(words, "spaced") ? 2 : 1};
  int far_axis = -1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const Index size = std::max<Index>(shape[*axis], 1);
    if (marks_axis(words, "broadcast", *axis)) {
      result.strides[*axis] = 0;
    } else if (far_axis < 0 && size > 1 && marks_axis(words, "far", *axis)) {
      far_axis = *axis;
    } else {
      const bool innermost = axis == order.rbegin();
      result.strides[*axis] = result.span;
      result.span *= size + (contains(words, "padded") ? (innermost ? 8 : 1) : 0);
      if (innermost && contains(words, "sliced")) {
        result.lead += result.span;
        result.span *= 3;
      }
    }
  }
  if (shape.elements() == 0) result.span = 0;
  if (far_axis >= 0) {
    result.pieces = shape[far_axis];
    result.piece_stride = aligned(
        std::max(kFarSpan / (result.pieces - 1), result.lead + result.span + 4 * kGuardBytes));
    result.strides[far_axis] = result.piece_stride;
  }
  return result;
}

}  // namespace

PlacedCase::PlacedCase(Case inputs, const std::vector<OutputSlot>& outputs,
                       const StrideChoices& strides, bool is_hollow)
    : is_hollow_(is_hollow), inputs_(std::move(inputs)), call_(inputs_) {
  for (const OutputSlot& slot : outputs) {
    call_.tensors[slot.name] = Tensor{{nullptr, slot.dtype, slot.shape, {}}};
  }
  std::map<std::string, Index> first_bytes;
  Index used = 0;
  for (auto& [name, tensor] : call_.tensors) {
    const auto choice = strides.find(name);
    const Arrangement plan = arrange(tensor.shape, choice == strides.end() ? "" : choice->second);
    const Index size = size_of(tensor.dtype);
    const std::uint64_t guard = guard_of(tensor.dtype, first_bytes.size(), inputs_.has(name));
    tensor.strides = plan.strides;
    first_bytes[name] = used + kGuardBytes + plan.lead * size;
    for (Index piece = 0; piece < plan.pieces; ++piece) {
      Index begin = used + piece * plan.piece_stride * size;
      const Index end = begin + aligned((plan.lead + plan.span) * size) + 2 * kGuardBytes;
      // A dense tensor has no gaps, so only its two guards need watching.
      if (plan.pieces == 1 && tensor.is_dense()) {
        regions_.push_back({name, begin, first_bytes[name], guard});
        begin = first_bytes[name] + tensor.elements() * size;
      }
      regions_.push_back({name, begin, end, guard});
    }
    used = regions_.back().end;
  }
  memory_ = SharedMemory::for_case(std::max(used, kGuardBytes));
  for (const Region& region : regions_) {
    fill(memory_->data() + region.begin, region.end - region.begin, region.guard,
         call_.tensors.at(region.tensor).dtype);
  }
  for (auto& [name, tensor] : call_.tensors) {
    tensor.data = memory_->data() + first_bytes[name];
    tensor.owner.reset();
    if (is_hollow && tensor.elements() > kMostFilledInHollow) continue;
    const Index bytes = tensor.is_dense() ? tensor.elements() * size_of(tensor.dtype) : 0;
    if (bytes > kMostCopiedBytes) memory_->populate(first_bytes[name], bytes);
    if (inputs_.has(name)) {
      copy_elements(inputs_[name], tensor);
    } else {
      fill(tensor, poison_of(tensor.dtype));
    }
  }
}

void PlacedCase::fill_outputs(std::byte with) {
  for (const std::string_view name : call_.stored_outputs())
    fill(call_[name], std::to_integer<std::uint64_t>(with) * 0x0101010101010101);
}

PlacedCase::Collected PlacedCase::collect(const Names& may_change) {
  Collected collected{inputs_, {}};
  for (const auto& [name, placed] : call_.tensors) {
    const Index size = size_of(placed.dtype), bytes = placed.elements() * size;
    const auto dense = [&](const Tensor& tensor) {
      return tensor.is_dense() && bytes > kMostCopiedBytes ? tensor : Tensor::dense_copy(tensor);
    };
    const Tensor now = dense({placed, memory_});
    if (!inputs_.has(name)) {
      collected.result.tensors[name] = now;
    } else if (const Tensor before = dense(inputs_.tensors.at(name));
               !contains(may_change, name) && std::memcmp(now.data, before.data, bytes) != 0 &&
               collected.damage.empty()) {
      const Index at =
          std::mismatch(now.address(0), now.address(0) + bytes, before.address(0)).first -
          now.address(0);
      collected.damage = fmt::format("the kernel changed its input {}, first at {}", name,
                                     to_string(now.shape.position_of(at / size)));
    }
    // With the elements overwritten, a strided tensor's whole region must hold its guard.
    if (!placed.is_dense()) fill(placed, std::ranges::find(regions_, name, &Region::tensor)->guard);
  }
  for (const Region& region : regions_) {
    const TensorView tensor = call_[region.tensor];
    const Index size = size_of(tensor.dtype);
    const std::byte* mark = memory_->data() + region.begin;
    const auto is_guard = [&] { return std::memcmp(mark, &region.guard, size) == 0; };
    const bool intact =
        is_guard() && std::memcmp(mark, mark + size, region.end - region.begin - size) == 0;
    if (intact || !collected.damage.empty()) continue;
    while (is_guard()) mark += size;
    collected.damage = fmt::format(
        "the kernel wrote outside {}, at element offset {} (shape {}, strides {})", region.tensor,
        (mark - tensor.address(0)) / size, to_string(tensor.shape), to_string(tensor.strides));
  }
  return collected;
}

}  // namespace kernvet
