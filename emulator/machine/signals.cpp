#include "emulator/machine/signals.h"

#include <functional>

namespace kernvet::cuda::ptx {
namespace {

Wide key_of_news(Word block, int warp, Signals::Stage stage) {
  return (Wide{block} * kWarp + warp) * 2 + static_cast<int>(stage);
}

}  // namespace

void Signals::Station::start_block(Word block) {
  block_ = block;
  told_ = {};
}

void Signals::Station::send(int warp, bool is_strong) {
  if (!signals_.are_kept_) return;
  const Ordering::Times& fenced = ordering_.known(warp).fenced;
  if (!is_strong && std::ranges::equal(fenced, told_.fenced, std::less_equal())) return;
  ordering_.tick();
  const std::lock_guard lock(signals_.mutex_);
  const Word sent = ++signals_.now_;
  for (int each = 0; each < ordering_.warps(); ++each) {
    const auto tell = [&](Stage stage, Word until, Word& told) {
      if (until <= told) return;
      told = until;
      signals_.news_[key_of_news(block_, each, stage)].push_back({until, sent});
    };
    tell(Stage::done, each == warp ? ordering_.now() : ordering_.known_time(warp, each),
         told_.done[each]);
    tell(Stage::fenced, fenced[each], told_.fenced[each]);
  }
}

bool Signals::Station::has_heard(int listener, Word block, int warp, Word time, Stage stage) const {
  const Word heard = ordering_.known(listener).heard;
  if (heard == 0) return false;
  const Wide key = key_of_news(block, warp, stage);
  Answer& last = last_answers_[static_cast<int>(stage)];
  if (last.key == key && time < last.until && last.sent <= heard) return true;
  const std::lock_guard lock(signals_.mutex_);
  const auto all = signals_.news_.find(key);
  if (all == signals_.news_.end()) return false;
  const auto first = std::ranges::upper_bound(all->second, time, {}, &News::until);
  if (first == all->second.end()) return false;
  last = {key, first->until, first->sent};
  return first->sent <= heard;
}

}  // namespace kernvet::cuda::ptx
