#include "emulator/machine/shared_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda::emulated {
namespace {

[[noreturn]] void fail(const char* verb, Word address, const std::string& problem) {
  throw DeviceError(fmt::format("{} shared memory at byte {}, {}", verb, address, problem));
}

[[noreturn]] void race(const char* verb, Word address, int other, const char* did) {
  const std::string who = other < 0 ? "other threads" : fmt::format("thread {}", other);
  fail(verb, address, fmt::format("which {} {} with no barrier since", who, did));
}

[[noreturn]] void in_flight(const char* verb, Word address, int owner) {
  fail(verb, address, fmt::format("but thread {} has not waited for its copy to there", owner));
}

}  // namespace

void SharedMemory::start_block() {
  std::ranges::fill(words_, ~Word{0});
  pass_barrier();
}

inline SharedMemory::History* SharedMemory::history_of(Word address, int bytes, const char* verb) {
  if (std::size_t{address} + bytes > 4 * words_.size()) [[unlikely]]
    fail(verb, address, fmt::format("outside the launch's {} bytes", 4 * words_.size()));
  if ((address & (bytes - 1)) != 0) [[unlikely]]
    fail(verb, address, fmt::format("misaligned for {} bytes", bytes));
  return &history_[address / 4];
}

const Word* SharedMemory::read(Word address, int bytes, int thread) {
  History* word = history_of(address, bytes, "reads");
  for (const History* end = word + bytes / 4; word != end; ++word) {
    if (word->written_in >= epoch_) [[unlikely]] {
      if (word->written_in == kInFlight) in_flight("reads", address, word->writer);
      if (word->writer != thread) race("reads", address, word->writer, "wrote");
    }
    word->reader = word->read_in == epoch_ && word->reader != thread ? kSeveral : thread;
    word->read_in = epoch_;
  }
  return &words_[address / 4];
}

Word* SharedMemory::write(Word address, int bytes, int thread) {
  History* word = history_of(address, bytes, "writes");
  for (const History* end = word + bytes / 4; word != end; ++word) {
    if (word->written_in == kInFlight) in_flight("writes", address, word->writer);
    if (word->written_in == epoch_ && word->writer != thread)
      race("writes", address, word->writer, "wrote");
    if (word->read_in == epoch_ && word->reader != thread)
      race("writes", address, word->reader, "read");
    word->written_in = epoch_;
    word->writer = thread;
  }
  return &words_[address / 4];
}

void SharedMemory::start_copy(Word address, int thread) {
  write(address, 16, thread);
  for (int i = 0; i < 4; ++i) history_[address / 4 + i].written_in = kInFlight;
}

Word* SharedMemory::land_copy(Word address, int thread) {
  for (int i = 0; i < 4; ++i) history_[address / 4 + i].written_in = 0;
  return write(address, 16, thread);
}

// The hardware serves 128 bytes' worth of lanes at a time, and a bank one word in each pass.
int bank_conflicts(const std::vector<Access>& accesses, int bytes) {
  const int lanes_at_once = 128 / bytes;
  int conflicts = 0;
  for (int phase = 0; phase < kWarp / lanes_at_once; ++phase) {
    std::array<std::set<Word>, 32> banks;
    std::size_t passes = 1;
    for (const auto& [lane, address] : accesses) {
      if (lane / lanes_at_once != phase) continue;
      for (Word word = address / 4; word < (address + bytes) / 4; ++word) {
        banks[word % 32].insert(word);
        passes = std::max(passes, banks[word % 32].size());
      }
    }
    conflicts += static_cast<int>(passes) - 1;
  }
  return conflicts;
}

}  // namespace kernvet::cuda::emulated
