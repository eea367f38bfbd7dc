#include "emulator/machine/wgmmas.h"

#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {

void Wgmmas::reset(const Kernel& kernel, AsyncAccesses& async) {
  *this = {};
  registers_.resize(kernel.register_rows);
  progress = &async.new_progress();
}

void Wgmmas::refuse_use(const Register& read, const Warp& warp, Word lanes) {
  throw Fault(Fault::Kind::race,
              "uses the result of a wgmma that may still be running: no wgmma.wait_group for it "
              "comes before this",
              warp.thread(std::countr_zero(lanes)), read.site);
}

// Compilers move arithmetic below a wgmma.fence, so for that, any fence since the last wait is
// accepted. They move no shared load there.
Word Wgmmas::issue(const Warp& warp, std::span<const Operand> sums, std::span<const Operand> a,
                   bool adds) {
  const auto shape = static_cast<Word>(sums.size());
  bool needs_fence = issued_++ == 0, is_loaded_late = false;
  for (const Operand& each : a) {
    if (each.is_constant) continue;
    require_ready(registers_[each.row], warp, kAllLanes);
    needs_fence = needs_fence || registers_[each.row].written_after == waits_;
    is_loaded_late = is_loaded_late || registers_[each.row].loaded_after == fences_;
    Borrowed& borrowed = borrowed_.emplace_back(Borrowed{issued_, warp.site, each});
    std::memcpy(&borrowed.values, warp.in(each), Operand::kRowBytes);
  }
  for (const Operand& each : sums) {
    Register& sum = registers_[each.row];
    if (adds && sum.shape != shape) require_ready(sum, warp, kAllLanes);
    needs_fence = needs_fence || (adds && sum.written_after == waits_);
    is_loaded_late = is_loaded_late || (adds && sum.loaded_after == fences_);
    sum = {issued_, warp.site, shape};
  }
  if (is_loaded_late || (needs_fence && !is_fenced_)) {
    throw Fault(Fault::Kind::race,
                "starts a wgmma with no wgmma.fence since its registers were written",
                warp.thread(0));
  }
  return issued_;
}

Word Wgmmas::count_leaving(Word groups) const {
  return groups < groups_.size() ? groups_[groups_.size() - 1 - groups] : finished_;
}

void Wgmmas::finish(const Warp& warp, Word groups_left) {
  finished_ = count_leaving(groups_left);
  while (groups_.size() > groups_left) groups_.pop_front();
  for (; !borrowed_.empty() && borrowed_.front().product <= finished_; borrowed_.pop_front()) {
    const Borrowed& each = borrowed_.front();
    if (std::memcmp(&each.values, warp.in(each.operand), Operand::kRowBytes) == 0) continue;
    throw Fault(Fault::Kind::race,
                "waits for a wgmma too late: the registers of its operand a have been changed",
                warp.thread(0), each.site);
  }
  ++waits_;
  is_fenced_ = false;
}

void Wgmmas::watch(const Step& step, const Warp& warp, Word lanes) {
  Register result{.written_after = step.is_move ? 0 : waits_};
  Word loaded_after = step.is_shared ? fences_ : 0;
  for (std::size_t i = step.results; i < step.operands.size(); ++i) {
    if (step.operands[i].is_constant) continue;
    const Register& read = registers_[step.operands[i].row];
    loaded_after = std::max(loaded_after, read.loaded_after);
    if (!step.is_move) {
      require_ready(read, warp, lanes);
    } else if (read.product >= result.product) {
      result = read;
    }
  }
  result.loaded_after = loaded_after;
  for (int i = 0; i < step.results; ++i) registers_[step.operands[i].row] = result;
}

}  // namespace kernvet::cuda::ptx
