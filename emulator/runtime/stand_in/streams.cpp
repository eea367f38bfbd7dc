#include "emulator/runtime/stand_in/streams.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "emulator/machine/fault.h"

namespace kernvet::cuda::ptx {
namespace {

using Span = Footprint::Span;

void join_progress(Streams::Progress& into, const Streams::Progress& other) {
  for (const auto& [stream, number] : other) into[stream] = std::max(into[stream], number);
}

// A span of each list that overlap, and that are not both reads or both atomic. The lists are
// sorted by their beginnings.
std::optional<std::pair<Span, Span>> clash_of(const std::vector<Span>& own,
                                              const std::vector<Span>& other) {
  std::array<std::array<Span, 3>, 2> furthest{};  // so far, by list and use
  for (auto a = own.begin(), b = other.begin(); a != own.end() || b != other.end();) {
    const bool is_own = b == other.end() || (a != own.end() && a->begin <= b->begin);
    const Span next = is_own ? *a++ : *b++;
    for (const Span& open : furthest[is_own ? 1 : 0]) {
      if (open.end > next.begin && (open.use != next.use || next.use == Footprint::Use::write))
        return is_own ? std::pair(next, open) : std::pair(open, next);
    }
    Span& same = furthest[is_own ? 0 : 1][static_cast<int>(next.use)];
    if (next.end > same.end) same = next;
  }
  return std::nullopt;
}

const char* verb_for(const Span& span) {
  return std::array{"reads", "writes", "updates"}[static_cast<int>(span.use)];
}

}  // namespace

Stream Streams::resolved(Stream stream) {
  if (reinterpret_cast<std::uintptr_t>(stream) != 2) return is_default(stream) ? nullptr : stream;
  thread_local const Stream of_thread =
      new StreamSettings;  // it outlives the thread, as its work may
  are_several = true;
  return of_thread;
}

Streams::Queue& Streams::caught_up(Stream stream) {
  stream = resolved(stream);
  const auto blocks = [](Stream each) {
    return each != nullptr && (each->flags & StreamSettings::kNonBlocking) == 0;
  };
  Queue& own = queues_[stream];
  for (const auto& [other, queue] : queues_) {
    if ((stream == nullptr && blocks(other)) || (other == nullptr && blocks(stream)))
      join_progress(own.progress, queue.progress);
  }
  return own;
}

void Streams::submit(Stream stream, std::string name, std::vector<Span> spans) {
  stream = resolved(stream);
  if (!are_several) return;
  std::ranges::sort(spans, {}, &Span::begin);
  const std::lock_guard lock(mutex_);
  Queue& own = caught_up(stream);
  own.progress[stream] = ++works_;
  // Whatever races with earlier work on the same bytes races with this too, so a loop adds nothing.
  std::erase_if(own.unfinished, [&](const Work& earlier) { return earlier.spans == spans; });
  const Work& work = own.unfinished.emplace_back(Work{works_, std::move(name), std::move(spans)});
  for (const auto& [other, queue] : queues_) {
    const std::uint64_t awaited = own.progress[other];
    for (auto earlier = queue.unfinished.rbegin();
         earlier != queue.unfinished.rend() && earlier->number > awaited; ++earlier) {
      if (const auto clash = clash_of(work.spans, earlier->spans)) {
        throw Fault(
            Fault::Kind::race,
            fmt::format("{} {} memory that {} {} on another stream: a race, with no event "
                        "or synchronization between them",
                        work.name, verb_for(clash->first), earlier->name, verb_for(clash->second)));
      }
    }
  }
}

Streams::Progress Streams::record(Stream stream) {
  const std::lock_guard lock(mutex_);
  return caught_up(stream).progress;
}

void Streams::make_wait(Stream stream, const Progress& event) {
  const std::lock_guard lock(mutex_);
  join_progress(caught_up(stream).progress, event);
}

void Streams::finish(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  for (const auto& [stream, last] : progress) {
    const auto queue = queues_.find(stream);
    if (queue == queues_.end()) continue;
    auto& unfinished = queue->second.unfinished;
    while (!unfinished.empty() && unfinished.front().number <= last) unfinished.pop_front();
  }
}

void Streams::finish_all() {
  const std::lock_guard lock(mutex_);
  queues_.clear();
}

void Streams::forget(std::uint64_t begin, std::uint64_t end) {
  const std::lock_guard lock(mutex_);
  for (auto& [stream, queue] : queues_) {
    for (Work& work : queue.unfinished)
      std::erase_if(work.spans, [&](Span span) { return span.begin >= begin && span.end <= end; });
  }
}

}  // namespace kernvet::cuda::ptx
