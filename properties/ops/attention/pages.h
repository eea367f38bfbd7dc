// Between keys that lie one after another, and keys in pages.
#pragma once

#include "properties/op/descriptor.h"

namespace kernvet {

Index page_size(const Descriptor& descriptor);  // 0 if the case has no pages

// Moves the first seqlens_k[b] keys and values of each sequence, which have a batch axis, into
// pools of shuffled pages, and adds the block_table. What no key uses holds NaN, or a bad entry.
// With `freed_pages`, so does a page that lies outside every query's window. `query_starts` gives
// the sequences' queries if they are packed.
void move_to_pages(const Descriptor& descriptor, const Integers& query_starts, TensorMap& tensors);

// Whether a page that holds some of a sequence's keys is all NaN, as `freed_pages` leaves it.
bool has_freed_page(const Case& call);

// The same call without pages. Each sequence is padded to all that a row of the table holds.
Case without_pages(const Case& call);

// Points the entries that no key uses at page 0. False if all of them were in the pool already.
bool make_entries_valid(Case& call);

}  // namespace kernvet
