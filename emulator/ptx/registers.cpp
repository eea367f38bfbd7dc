#include <array>

#include "emulator/ptx/translation.h"

namespace kernvet::cuda::ptx {
namespace {

struct Life {
  Index last = -1;  // the last step that names it
  Index stretch = 0;
  bool is_brief = false;  // one stretch of straight code writes it, and then has all of its uses
  bool is_read = false;
  std::optional<Word> row;
};

template <class Visit>
void each_register(Step& step, Visit visit) {
  if (step.is_guarded && !step.guard.is_constant) visit(step.guard, false);
  for (Index i = std::ssize(step.operands) - 1; i >= 0; --i) {
    if (!step.operands[i].is_constant) visit(step.operands[i], i < step.results);
  }
}

std::vector<Life> lives_of(Kernel& kernel, const std::vector<bool>& is_temporary) {
  std::vector<bool> starts_stretch(kernel.steps.size());
  for (const Step& step : kernel.steps) {
    if (step.flow == Step::Flow::branch) starts_stretch[step.target] = true;
  }
  std::vector<Life> lives(is_temporary.size());
  for (Index i = 0, stretch = 0; i < std::ssize(kernel.steps); ++i) {
    Step& step = kernel.steps[i];
    stretch += starts_stretch[i] ? 1 : 0;
    each_register(step, [&](const Operand& operand, bool is_result) {
      Life& life = lives[operand.row];
      life.is_brief = life.last < 0 ? is_result && (!step.is_guarded || is_temporary[operand.row])
                                    : life.is_brief && life.stretch == stretch;
      life.is_brief = life.is_brief && !step.is_wgmma;  // a wgmma outlasts its step
      life.is_read = life.is_read || !is_result;
      life.last = i;
      life.stretch = stretch;
    });
  }
  for (const auto& [special, operand] : kernel.specials) lives[operand.row].is_brief = false;
  return lives;
}

}  // namespace

void allocate_registers(Kernel& kernel, const std::vector<bool>& is_temporary) {
  std::vector<Life> lives = lives_of(kernel, is_temporary);
  std::array<std::vector<Word>, 2> free_rows;  // narrow and wide, whose lanes lie differently
  const auto assign = [&](Operand& operand) {
    Life& life = lives[operand.row];
    std::vector<Word>& free = free_rows[operand.is_wide ? 1 : 0];
    if (!life.row && life.is_brief && !free.empty()) {
      life.row = free.back();
      free.pop_back();
    } else if (!life.row) {
      life.row = kernel.register_rows;
      kernel.register_rows += operand.is_wide ? 2 : 1;
    }
    operand.row = *life.row;
  };
  for (auto& [special, operand] : kernel.specials) assign(operand);
  for (Index i = 0; i < std::ssize(kernel.steps); ++i) {
    Step& step = kernel.steps[i];
    std::vector<Operand> ended;
    each_register(step, [&](Operand& operand, bool is_result) {
      Life& life = lives[operand.row];
      step.is_result_used = step.is_result_used || (is_result && life.is_read);
      assign(operand);
      if (!life.is_brief || life.last != i) return;
      life.last = -1;
      ended.push_back(operand);
    });
    for (const Operand& operand : ended) free_rows[operand.is_wide ? 1 : 0].push_back(operand.row);
    kernel.has_strong_reads = kernel.has_strong_reads || (step.is_strong && step.is_result_used);
  }
}

}  // namespace kernvet::cuda::ptx
