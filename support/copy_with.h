#pragma once

#include <type_traits>
#include <utility>

namespace kernvet {

// Returns a copy of `object` in which one member has a new value.
template <class T, class Member>
T copy_with(T object, Member T::*member, std::type_identity_t<Member> value) {
  object.*member = std::move(value);
  return object;
}

}  // namespace kernvet
