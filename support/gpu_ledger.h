// A ledger is a file in which the stand-in for CUDA records what a program did on the emulated GPU.
// So a finding counts even if the program catches the error, dies of it, or is a child process.
//
// The variable KERNVET_LEDGERS holds the paths of all open ledgers, with spaces between them. An
// entry is its kind, a space, its text and a zero byte. python/kernvet_device/ledger.py has the
// same format.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernvet {

// The kinds of entry. A launch's text holds its counts, as "launches 1 instructions 40".
inline constexpr std::array<std::string_view, 4> kFindingEntries{"memory", "race", "exception",
                                                                 "hang"};  // as in Fault::Kind
inline constexpr std::string_view kGapEntry = "lacking", kLaunchEntry = "launch",
                                  kTimingEntry = "timing", kNoteEntry = "note";

// A count that is there only if a hollow case left some work out.
inline constexpr const char* kUnfinishedBlocks = "unfinished_blocks";

inline bool has_launches(const std::map<std::string, std::int64_t>& counts) {
  return counts.contains("launches") && counts.at("launches") > 0;
}

bool has_ledger();
void write_to_ledgers(std::string_view kind, std::string_view text);

struct GpuEntry {
  std::string kind, text;
  std::int64_t times = 1;

  bool is_finding() const;
};

struct GpuEntries {
  std::vector<GpuEntry> others;                // than launches; each once, in order
  std::map<std::string, std::int64_t> counts;  // summed over the launches

  // The first finding or gap. What came after it may be only its consequence.
  std::optional<GpuEntry> first_stop() const;
};

class GpuLedger {
 public:
  GpuLedger();
  GpuLedger(const GpuLedger&) = delete;
  GpuLedger& operator=(const GpuLedger&) = delete;
  ~GpuLedger();

  // NAME=VALUE, for the processes that are to write here.
  std::string variable() const;
  // Reads all that was written, and empties the ledger.
  GpuEntries take() const;

 private:
  int descriptor_;
};

}  // namespace kernvet
