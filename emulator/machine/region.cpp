#include "emulator/machine/region.h"

#include <algorithm>

namespace kernvet::cuda::ptx {
namespace {

constexpr int kRecordShift = 6;  // in a mark
constexpr Index kMostSharedRecords = Index{1} << (32 - kRecordShift);

}  // namespace

Region::Region(Buffer buffer, int shift, bool is_dense)
    : name(std::move(buffer.name)),
      begin(buffer.begin),
      end(buffer.begin + buffer.bytes),
      is_unknown(buffer.is_unknown),
      shift_(shift),
      is_dense_(is_dense) {}

void Region::make_marks() {
  marks = SparseTable<Mark>(granules(), is_dense_);
  earlier_bytes_ = SparseTable<std::byte>(granules() << shift_, is_dense_);
  shared_records_ = SparseTable<LastWrite>(std::min(granules(), kMostSharedRecords));
  shared_count_ = 1;
  has_histories_ = has_rivals = has_reads[0] = has_reads[1] = false;
}

bool Region::watch() {
  const std::lock_guard lock(making_);
  if (is_watched()) return true;
  make_marks();
  return state_.exchange(State::watched) != State::read;
}

void Region::start_again(bool watches) {
  watches = watches || is_watched();
  if (watches) make_marks();
  state_ = watches ? State::watched : State::untouched;
}

Region::Mark Region::share(const LastWrite& record) {
  const Index number = shared_count_.fetch_add(1, std::memory_order_relaxed);
  if (number >= std::min(granules(), kMostSharedRecords)) return kUntouched;
  shared_records_[number] = record;
  return static_cast<Mark>(number << kRecordShift);
}

LastWrite Region::marked_access(Mark mark) const {
  LastWrite access = shared_records_[mark >> kRecordShift];
  access.thread += mark % kWarp;
  return access;
}

void Region::write_out(Index place) {
  if (!has_histories_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(making_);
    if (!has_histories_) {
      writes_ = SparseTable<LastWrite>(granules());
      rivals = SparseTable<LastWrite>(granules());
      for (auto& table : reads) table = SparseTable<EarlierRead>(granules());
      has_histories_ = true;
    }
  }
  const Mark mark = marks[place];
  writes_[place] = peek_at_write(place);
  if ((mark & kIsRead) != 0) {
    const LastWrite read = marked_access(mark);
    reads[0][place] = {read.block, 0, read.block_time, read.site, read.thread, 0};
  }
  marks[place] = kWrittenOut;
}

LastWrite Region::peek_at_write(Index place) const {
  const Mark mark = marks[place];
  if (mark == kWrittenOut) return writes_[place];
  return mark == kUntouched || (mark & kIsRead) != 0 ? LastWrite{} : marked_access(mark);
}

Footprint& Region::make_footprint(Footprint::Use use) {
  const std::lock_guard lock(making_);
  std::optional<Footprint>& own = footprints_[static_cast<int>(use)];
  // A 16-bit atomic may take the whole word that it lies in.
  if (!own) own.emplace(begin & -4, end + 2, is_dense_);
  made_footprints_[static_cast<int>(use)] = &*own;
  return *own;
}

void Region::append_spans(std::vector<Footprint::Span>& spans) const {
  std::vector<Footprint::Span> own;
  for (int use = 0; const std::optional<Footprint>& each : footprints_) {
    if (each) each->append_spans(static_cast<Footprint::Use>(use), own);
    ++use;
  }
  spans.insert(spans.end(), own.begin(), own.end());
}

}  // namespace kernvet::cuda::ptx
