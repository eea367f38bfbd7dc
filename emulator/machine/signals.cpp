#include "emulator/machine/signals.h"

#include <functional>
#include <utility>

namespace kernvet::cuda::ptx {
namespace {

Wide key_of_news(Word cluster, int warp, Signals::Stage stage) {
  return (Wide{cluster} * kMostRanks * kMostWarps + warp) * 2 + static_cast<int>(stage);
}

}  // namespace

void Signals::Station::start_cluster(Word cluster) {
  cluster_ = cluster;
  told_.of.assign(signals_.are_kept_ ? ordering_.end_of_ids() : 0, {});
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

bool Signals::Station::search_on(Word cluster, Word sent) const {
  while (reached_[cluster] < sent && !frontier_.empty() && frontier_.top().first >= sent) {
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
  return reached_[cluster] >= sent;
}

bool Signals::Station::is_reached_from(Word cluster, Word sent) const {
  const auto& direct = signals_.links_[cluster_];
  const auto link = direct.find(cluster);
  if ((link != direct.end() && link->second >= sent) || search_on(cluster, sent)) return true;
  // Links may have been added since the search began.
  reached_ = {{cluster_, ~Word{0}}};
  frontier_ = {};
  frontier_.emplace(~Word{0}, cluster_);
  return search_on(cluster, sent);
}

void Signals::Station::send(int warp, bool is_strong) {
  if (!signals_.are_kept_) return;
  using Entry = Ordering::Clock::Entry;
  const std::vector<Entry>& known = ordering_.known(warp).of;
  if (!is_strong &&
      std::ranges::equal(known, told_.of, std::less_equal(), &Entry::fenced, &Entry::fenced))
    return;
  ordering_.tick();
  const std::lock_guard lock(signals_.mutex_);
  const Word sent = ++signals_.now_;
  for (const int each : ordering_.warps()) {
    const auto tell = [&](Stage stage, Word until, Word& told) {
      if (until <= told) return;
      told = until;
      signals_.news_[key_of_news(cluster_, each, stage)].push_back({until, sent});
    };
    tell(Stage::done, each == warp ? ordering_.now() : ordering_.known_time(warp, each),
         told_.of[each].done);
    tell(Stage::fenced, known[each].fenced, told_.of[each].fenced);
  }
}

bool Signals::Station::has_heard(int listener, Word cluster, int warp, Word time,
                                 Stage stage) const {
  const Word heard = ordering_.known(listener).heard;
  if (heard == 0) return false;
  const Wide key = key_of_news(cluster, warp, stage);
  Answer& last = last_answers_[static_cast<int>(stage)];
  if (last.key == key && time < last.until && last.sent <= heard) return true;
  const std::lock_guard lock(signals_.mutex_);
  const auto all = signals_.news_.find(key);
  if (all == signals_.news_.end()) return false;
  const auto first = std::ranges::upper_bound(all->second, time, {}, &News::until);
  if (first == all->second.end() || first->sent > heard || !is_reached_from(cluster, first->sent))
    return false;
  last = {key, first->until, first->sent};
  return true;
}

}  // namespace kernvet::cuda::ptx
