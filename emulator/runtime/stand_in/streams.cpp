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

// Gives each stream one handle: null for the default one.
Stream resolved(Stream stream) {
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  if (handle != 2 && (handle != 0 || !is_default_per_thread))
    return is_default(stream) ? nullptr : stream;
  thread_local const Stream of_thread = new StreamSettings;  // its work may outlive the thread
  return of_thread;
}

}  // namespace

Streams::Progress& Streams::caught_up(Stream stream) {
  stream = resolved(stream);
  const auto blocks = [](Stream each) {
    return each != nullptr && (each->flags & StreamSettings::kNonBlocking) == 0;
  };
  Progress& own = clocks_[stream];
  for (const auto& [other, progress] : clocks_) {
    if ((stream == nullptr && blocks(other)) || (other == nullptr && blocks(stream)))
      join_progress(own, progress);
  }
  return own;
}

bool Streams::has_ended(Stream stream, std::uint64_t number) const {
  const auto found = finished_.find(stream);
  return number <= works_before_last_wait_ || (found != finished_.end() && number <= found->second);
}

void Streams::add_work(std::vector<Work>& of_allocation, Work work, Progress& awaited) {
  // Whatever races with earlier work on the same bytes races with this too, so a loop adds nothing.
  std::erase_if(of_allocation, [&](const Work& earlier) {
    return has_ended(earlier.stream, earlier.number) ||
           (earlier.stream == work.stream && earlier.spans == work.spans);
  });
  for (const Work& earlier : of_allocation) {
    if (earlier.stream == work.stream || earlier.number <= awaited[earlier.stream]) continue;
    const auto clash = clash_of(work.spans, earlier.spans);
    if (!clash) continue;
    if (earlier.freed_bytes > 0) {
      throw Fault(
          Fault::Kind::race,
          fmt::format(
              "{}{} {} a new tensor, which may have the memory of a freed one that {} "
              "still uses on another stream: a race, with no record_stream or wait between them",
              work.name, work.stream == nullptr ? " on the default stream" : "",
              verb_for(clash->first), earlier.name));
    }
    throw Fault(Fault::Kind::race,
                fmt::format("{}{} {} memory that {} {} on {} stream: a race, with no event or "
                            "synchronization between them",
                            work.name, work.stream == nullptr ? " on the default stream" : "",
                            verb_for(clash->first), earlier.name, verb_for(clash->second),
                            earlier.stream == nullptr ? "the default" : "another"));
  }
  of_allocation.push_back(std::move(work));
}

void Streams::submit(Stream stream, const std::string& name, std::vector<Span> spans,
                     bool signals_host) {
  stream = resolved(stream);
  if (stream != nullptr && stream->is_destroyed)
    throw Fault(Fault::Kind::error, name + " is given a stream that was destroyed");
  std::ranges::sort(spans, {}, &Span::begin);
  const std::lock_guard lock(mutex_);
  Progress& own = caught_up(stream);
  own[stream] = ++works_;
  for (auto first = spans.begin(); first != spans.end();) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto range = memory_.range_of(reinterpret_cast<const void*>(first->begin));
    const Address begin = range ? range->begin : first->begin,
                  end = begin + (range ? range->bytes : 0);
    const auto last = std::ranges::lower_bound(first + 1, spans.end(), end, {}, &Span::begin);
    add_work(unfinished_[begin], {stream, works_, name, {first, last}, signals_host}, own);
    if (range && range->kind != DeviceMemory::Kind::device) host_allocations_.insert(begin);
    first = last;
  }
}

Streams::Progress Streams::record(Stream stream) {
  const std::lock_guard lock(mutex_);
  return caught_up(stream);
}

void Streams::make_wait(Stream stream, const Progress& event) {
  const std::lock_guard lock(mutex_);
  join_progress(caught_up(stream), event);
}

void Streams::finish(const Progress& progress) {
  const std::lock_guard pause(host_watch);
  const std::lock_guard lock(mutex_);
  join_progress(finished_, progress);
}

void Streams::finish_all() {
  const std::lock_guard pause(host_watch);
  const std::lock_guard lock(mutex_);
  works_before_last_wait_ = works_;
  clocks_.clear();
  unfinished_.clear();
  host_allocations_.clear();
  on_freed_tensors_.clear();
  finished_.clear();
  queried_.clear();
}

bool Streams::query(const Progress& progress) {
  const std::lock_guard pause(host_watch);
  const std::lock_guard lock(mutex_);
  const bool is_done = std::ranges::all_of(progress, [&](const auto& each) {
    return has_ended(each.first, each.second) || each.second <= queried_[each.first];
  });
  join_progress(is_done ? finished_ : queried_, progress);
  return is_done;
}

void Streams::forget(Address begin) {
  const std::lock_guard lock(mutex_);
  unfinished_.erase(begin);
  host_allocations_.erase(begin);
  recorded_.erase(begin);
}

void Streams::record_stream(Address begin, Stream stream) {
  const std::lock_guard lock(mutex_);
  recorded_[begin].insert(resolved(stream));
}

void Streams::free_tensor(Address begin, Index bytes, Stream home) {
  const std::lock_guard lock(mutex_);
  for (const Work& work : unfinished_[begin]) {
    if (work.freed_bytes > 0 || recorded_[begin].contains(work.stream)) continue;
    std::vector<Work>& others = on_freed_tensors_[resolved(home)];
    std::erase_if(others, [&](const Work& other) {
      return other.stream == work.stream && other.number <= work.number &&
             other.freed_bytes <= bytes;
    });
    others.push_back({work.stream, work.number, work.name, {}, false, bytes});
  }
}

void Streams::make_tensor(Address begin, Index bytes, Stream home) {
  const std::lock_guard lock(mutex_);
  std::vector<Work>& others = on_freed_tensors_[resolved(home)];
  std::erase_if(others, [&](const Work& work) { return has_ended(work.stream, work.number); });
  for (Work work : others) {
    work.spans = {{begin, begin + bytes, Footprint::Use::write}};
    if (bytes <= work.freed_bytes) unfinished_[begin].push_back(std::move(work));
  }
}

std::vector<HostWatch::Use> Streams::uses_of_host_memory() {
  const std::lock_guard lock(mutex_);
  std::vector<HostWatch::Use> uses;
  for (const Address begin : host_allocations_) {
    for (const Work& work : unfinished_[begin]) {
      if (work.signals_host || has_ended(work.stream, work.number)) continue;
      for (const Span& span : work.spans)
        uses.push_back({span.begin, span.end, span.use != Footprint::Use::read, work.name});
    }
  }
  return uses;
}

}  // namespace kernvet::cuda::ptx
