#include "emulator/isa/printing.h"

#include <fmt/core.h>

#include <cstdio>

#include "emulator/isa/access.h"

namespace kernvet::cuda::ptx {
namespace {

// One lane's view of a call. The step's operands are a zero, and then the places in local memory of
// the call's arguments and result.
class TextCall {
 public:
  TextCall(const Step& step, Warp& warp, int lane) : step_(step), warp_(warp), lane_(lane) {}

  std::byte* parameter(int index, int bytes) const {
    return Access(step_, warp_, Word{1} << lane_, step_.operands[index + 1], 0, bytes)
        .local(lane_, "reads");
  }
  Wide pointer(int index) const { return value_in<Wide>(parameter(index, sizeof(Wide))); }

  template <class T>
  T read(Wide address) const {
    Access access(step_, warp_, Word{1} << lane_, step_.operands[0], address, sizeof(T));
    const std::byte* bytes = nullptr;
    access.for_each_space(Space::generic, [&](Space space, Word lanes) {
      if (space == Space::global) access.check_global(lanes, "reads");
      if (space == Space::shared)
        warp_.block.shared.read(access.shared_address(lane_), sizeof(T), access.by(lane_));
      bytes = space == Space::global   ? access.global(lane_)
              : space == Space::shared ? warp_.block.shared.at(access.shared_address(lane_))
              : space == Space::local  ? access.local(lane_, "reads")
                                       : access.parameter(lane_);
    });
    return value_in<T>(bytes);
  }

  std::string text_at(Wide address, std::size_t most_bytes = std::string::npos) const {
    if (address == 0) return "(null)";
    std::string text;
    while (text.size() < most_bytes && read<char>(address) != '\0') text += read<char>(address++);
    return text;
  }

 private:
  template <class T>
  static T value_in(const std::byte* bytes) {
    T value;
    std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
    return value;
  }

  const Step& step_;
  Warp& warp_;
  int lane_;
};

// The values that follow printf's format. They lie in a row, each aligned to its size.
struct PrintedValues {
  template <class T>
  T take() {
    ++taken;
    next = (next + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    return call.read<T>(next - sizeof(T));
  }

  const TextCall& call;
  Wide next;
  int taken = 0;
};

template <class T>
std::string printed(const std::string& conversion, T value) {
  std::string text(std::max(std::snprintf(nullptr, 0, conversion.c_str(), value), 0), '\0');
  std::snprintf(text.data(), text.size() + 1, conversion.c_str(), value);
  return text;
}

// Prints the conversion at the start of `format`, such as "%8.3f", and removes it.
std::string take_conversion(std::string_view& format, PrintedValues& values) {
  const std::size_t size_at =
      std::min(format.find_first_not_of("#+- .*0123456789", 1), format.size());
  const std::size_t kind_at = std::min(format.find_first_not_of("hlz", size_at), format.size());
  const std::string_view whole = format.substr(0, kind_at + 1);
  const std::string_view size = format.substr(size_at, kind_at - size_at);
  const char kind = kind_at < format.size() ? format[kind_at] : '?';
  format.remove_prefix(whole.size());
  std::string start;
  for (const char each : whole.substr(0, size_at))
    start += each == '*' ? std::to_string(values.take<int>()) : std::string(1, each);
  const auto is_one_of = [&](std::string_view kinds) { return kinds.find(kind) != kinds.npos; };
  if (is_one_of("aAeEfFgG")) return printed(start + kind, values.take<double>());
  if (is_one_of("diouxX")) {
    if (size.starts_with('l') || size.starts_with('z'))
      return printed(start + "ll" + kind, values.take<long long>());
    return printed(start + std::string(size) + kind, values.take<int>());
  }
  if (kind == 'c') return printed(start + kind, values.take<int>());
  if (kind == 'p') return printed(start + kind, values.take<void*>());
  if (kind != 's') return std::string(kind == '%' ? "%" : whole);
  const std::size_t point = start.find('.');  // a string may end at its precision, with no null
  const std::size_t most_bytes =
      point == start.npos ? start.npos : std::strtoul(start.c_str() + point + 1, nullptr, 10);
  return printed(start + kind, values.call.text_at(values.take<Wide>(), most_bytes).c_str());
}

void run_printf(const Step& step, Warp& warp, Word lanes) {
  std::string text;
  for_each_bit(lanes, [&](int lane) {
    const TextCall call(step, warp, lane);
    const std::string format = call.text_at(call.pointer(0));
    PrintedValues values{call, call.pointer(1)};
    for (std::string_view rest = format; !rest.empty();) {
      const std::string_view plain = rest.substr(0, rest.find('%'));
      text += plain;
      rest.remove_prefix(plain.size());
      if (!rest.empty()) text += take_conversion(rest, values);
    }
    std::memcpy(call.parameter(2, sizeof(int)), &values.taken, sizeof(int));
  });
  if (!warp.block.grid.launch.prints) return;
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void run_failed_assertion(const Step& step, Warp& warp, Word lanes) {
  constexpr std::size_t kMostAssertionBytes = 200;
  const int lane = std::countr_zero(lanes);
  const TextCall call(step, warp, lane);
  const std::string text = call.text_at(call.pointer(0), kMostAssertionBytes);
  throw Fault(Fault::Kind::error, fmt::format("fails the assertion `{}`", text), warp.thread(lane));
}

}  // namespace

void emit_printf(Decoder& d, const std::vector<Term>& results, const std::vector<Term>& arguments) {
  d.require(results.size() == 1 && arguments.size() == 2);
  d.emit(run_printf, {},
         {d.constant(0, true), d.source(arguments[0], kB64), d.source(arguments[1], kB64),
          d.source(results[0], kB64)});
}

void emit_failed_assertion(Decoder& d, const std::vector<Term>& arguments) {
  d.require(!arguments.empty());
  d.emit(run_failed_assertion, {}, {d.constant(0, true), d.source(arguments[0], kB64)});
}

}  // namespace kernvet::cuda::ptx
