// The order between clusters, which are single blocks in most launches. A write that may be a flag
// is a signal, and has a time on the launch's one clock. It tells how far each warp of its cluster
// had come, and how far that was fenced. A warp comes after a signal if it has read a flag that was
// written later, and if a chain of flags that were all written later leads from the signal's
// cluster to its own. So no clock needs an entry for each cluster.
#pragma once

#include <atomic>
#include <mutex>
#include <queue>
#include <unordered_map>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

class Signals {
 public:
  // Others see a write only if it was fenced. It is enough that a read was done.
  enum class Stage { done, fenced };

  // One cluster's part in them.
  class Station {
   public:
    Station(Signals& signals, Ordering& ordering) : signals_(signals), ordering_(ordering) {}

    void start_cluster(Word cluster);
    // Comes before the warp's write. A plain write is a signal only after a fence.
    void send(int warp, bool is_strong);
    // The cluster `to` has read, or updated, a flag that the cluster `from` wrote at `time`.
    void link(Word from, Word to, Word time);
    // Whether `listener` has heard that the warp of another cluster had come past `time`.
    bool has_heard(int listener, Word cluster, int warp, Word time, Stage stage) const;

   private:
    struct Answer {
      Wide key = ~Wide{0};
      Word until = 0, sent = 0;
    };

    // Whether a chain of links, none before `sent`, leads here. The caller holds the mutex.
    bool is_reached_from(Word cluster, Word sent) const;
    bool search_on(Word cluster, Word sent) const;

    Signals& signals_;
    Ordering& ordering_;
    Word cluster_ = 0;
    Ordering::Clock told_;
    mutable std::array<Answer, 2> last_answers_;  // by stage
    std::array<Word, 3> last_link_{};
    // A search back along the links, latest first, that later questions take up again. A cluster's
    // time is that of the earliest link in its best chain.
    mutable std::unordered_map<Word, Word> reached_;
    mutable std::priority_queue<std::pair<Word, Word>> frontier_;  // times and clusters
  };

  // They are kept only if the kernel has a strong read, which could hear them.
  explicit Signals(bool are_kept) : are_kept_(are_kept) {}

  bool are_kept() const { return are_kept_; }
  Word now() const { return now_.load(std::memory_order_relaxed); }
  void clear() {
    news_.clear();
    links_.clear();
  }

 private:
  struct News {
    Word until, sent;  // in the cluster's time, and in the launch's
  };

  bool are_kept_;
  std::atomic<Word> now_ = 0;
  std::mutex mutex_;
  std::unordered_map<Wide, std::vector<News>> news_;  // by cluster, warp and stage
  std::unordered_map<Word, std::unordered_map<Word, Word>>
      links_;  // the latest, by `to` and `from`
};

}  // namespace kernvet::cuda::ptx
