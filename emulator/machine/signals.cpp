#include "emulator/machine/signals.h"

#include <functional>
#include <utility>

namespace kernvet::cuda::ptx {
namespace {

Wide key_of_news(Word block, int warp, Signals::Stage stage) {
  return (Wide{block} * kWarp + warp) * 2 + static_cast<int>(stage);
}

}  // namespace

void Signals::Station::start_block(Word block) {
  block_ = block;
  told_ = {};
  last_answers_ = {};
  reached_.clear();
  frontier_ = {};
}

void Signals::Station::link(Word from, Word to, Word time) {
  const std::array link{from, to, time};
  if (!signals_.are_kept_ || from == to || std::exchange(last_link_, link) == link) return;
  const std::lock_guard lock(signals_.mutex_);
  Word& latest = signals_.links_[to][from];
  latest = std::max(latest, time);
}

bool Signals::Station::search_on(Word block, Word sent) const {
  while (reached_[block] < sent && !frontier_.empty() && frontier_.top().first >= sent) {
    const auto [time, to] = frontier_.top();
    frontier_.pop();
    if (time < reached_[to]) continue;
    for (const auto& [from, linked] : signals_.links_[to]) {
      const Word earliest = std::min(time, linked);
      if (earliest <= reached_[from]) continue;
      reached_[from] = earliest;
      frontier_.emplace(earliest, from);
    }
  }
  return reached_[block] >= sent;
}

bool Signals::Station::is_reached_from(Word block, Word sent) const {
  const auto& direct = signals_.links_[block_];
  const auto link = direct.find(block);
  if ((link != direct.end() && link->second >= sent) || search_on(block, sent)) return true;
  // Links may have been added since the search began.
  reached_ = {{block_, ~Word{0}}};
  frontier_ = {};
  frontier_.emplace(~Word{0}, block_);
  return search_on(block, sent);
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
  if (first == all->second.end() || first->sent > heard || !is_reached_from(block, first->sent))
    return false;
  last = {key, first->until, first->sent};
  return true;
}

}  // namespace kernvet::cuda::ptx
